"""Saves and resumes one `Trainer.fit`, on all ranks together.

It saves just before an epoch begins or a batch is fetched. No hook runs there: each comes before some row is
logged or some scheduler steps. So it wraps those methods of the Trainer's loops.
"""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from typing import Any

import torch

from rla.integrations import frames
from rla.integrations.lightning.position import LoopPosition, on_cpu
from rla.integrations.session import Session
from rla.integrations.training import CallSignals, Training


class Fit:
    def __init__(self, trainer: Any, session: Session) -> None:
        self._trainer, self._loop = trainer, trainer.fit_loop
        self.position = LoopPosition(trainer)
        #: Where the signals of a rank without a run go.
        self.stop_signal: int | None = None
        call = frames.caller("_run") or sys._getframe(1)
        self._signals = CallSignals(self, call)  # type: ignore[arg-type]
        self._state: dict[str, Any] | None = None
        self._wrapped: list[tuple[Any, str]] = []
        self._saved_at = -1
        # A rank has a run of its own to keep in step only if the script started one on every rank.
        has_run = trainer.is_global_zero or session.uses_current_run or session.is_open
        self._training = training = Training(session, {}, trainer.lightning_module, call) if has_run else None
        plan = None
        if training and trainer.is_global_zero:
            plan = training.saves, training.saved, training.is_earlier, training.ended_at is not None
        self._saves, saved, self._is_earlier, is_over = trainer.strategy.broadcast(plan)
        self._is_resuming = bool(saved)
        if saved:
            self._restore(saved)
        if is_over:
            self._limits = self._loop.max_epochs
            self._loop.max_epochs = 0
        self._is_over = is_over

    def begin(self) -> None:
        """After the sanity check, and after Lightning has installed its signal handlers."""
        if not self._saves:
            return
        # Its handler would raise before the checkpoint, and under DDP it broadcasts from within the signal.
        self._trainer._signal_connector.teardown()
        if self._training:
            self._training.listen()
        else:
            self._signals.__enter__()
        epoch_loop = self._loop.epoch_loop
        self._wrap(self._loop, "on_advance_start", self._before_epoch)
        self._wrap(epoch_loop, "on_run_start", self._start_data)
        self._wrap(epoch_loop, "advance", self._before_batch)
        self._go_on()

    def dump(self) -> None:
        """Refers to the live tensors where they are on the CPU: the tracker makes the one copy."""
        if not self._saves:
            return
        trainer = self._trainer
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        ranks = [self.position.capture()]
        if trainer.world_size > 1 and torch.distributed.is_initialized():
            own, ranks = ranks[0], ranks * trainer.world_size
            torch.distributed.all_gather_object(ranks, own)
        self._state = {"checkpoint": on_cpu(checkpoint), "ranks": ranks} if trainer.is_global_zero else {}

    def end(self) -> None:
        """Also reached when no epoch was left to do."""
        if self._is_over:
            self._loop.max_epochs = self._limits
        if self._is_resuming:
            self._go_on()
            if not self._is_earlier:
                self.position.restore_generators()
        try:
            if training := self._training:
                if self._state is not None:
                    self._hand_over(training)
                    done = self._done
                    training.finish(max(done - 1, 0), done, self._trainer.should_stop)
                training.release()
        finally:
            self.let_go()

    def let_go(self) -> None:
        self._signals.release()
        if self._training:
            self._training.stop_listening()
        for loop, name in self._wrapped:
            vars(loop).pop(name, None)

    @property
    def _done(self) -> int:
        return int(self._loop.epoch_loop._batches_that_stepped)

    def _restore(self, saved: dict[str, Any]) -> None:
        connector, checkpoint = self._trainer._checkpoint_connector, saved["checkpoint"]
        loaded, connector._loaded_checkpoint = connector._loaded_checkpoint, checkpoint
        with Training.restoring("model"):
            connector.restore_model()
        if self._is_earlier:
            # A later fit of this model may have other optimizers and callbacks.
            connector._loaded_checkpoint = loaded
            return
        # The Trainer goes on to restore its loops and optimizers from what the connector holds.
        connector.restore_datamodule()
        connector.restore_callbacks()
        self.position.expect(saved["ranks"])

    def _go_on(self) -> None:
        self._is_resuming, self._saved_at = False, self._loop.total_batch_idx
        if training := self._training:
            if saved := training.saved:
                training.slot.capture = lambda: saved
            training.go_on(self._done)

    def _wrap(self, loop: Any, name: str, wrapper: Callable[..., None]) -> None:
        original = getattr(loop, name)
        setattr(loop, name, lambda *args: wrapper(original, *args))
        self._wrapped.append((loop, name))

    def _before_epoch(self, original: Callable[[], None]) -> None:
        self.position.before_epoch()
        self._pause()
        original()

    def _start_data(self, original: Callable[[Any], None], fetcher: Any) -> None:
        self.position.start_data(lambda: original(fetcher), fetcher)

    def _before_batch(self, original: Callable[[Any], None], fetcher: Any) -> None:
        epoch_loop = self._loop.epoch_loop
        if epoch_loop.batch_progress.current.ready and not epoch_loop._should_accumulate():
            self._pause()
        if self._training:
            self._training.move_to(self._done)
        original(fetcher)

    def _pause(self) -> None:
        training, trainer, done = self._training, self._trainer, self._done
        is_due = bool(training and trainer.is_global_zero and training.is_due(done))
        number = (training.stop_signal if training else self.stop_signal) or 0
        if trainer.world_size > 1 and torch.distributed.is_initialized():
            votes = torch.tensor([is_due, number], device=trainer.strategy.root_device)
            torch.distributed.all_reduce(votes, torch.distributed.ReduceOp.MAX)
            is_due, number = votes.tolist()
        # Otherwise nothing has been trained since the last checkpoint, or the start.
        if (is_due or number) and self._saved_at != self._loop.total_batch_idx:
            self._saved_at = self._loop.total_batch_idx
            self.dump()
            if training:
                self._hand_over(training)
                training.save(max(done - 1, 0), done, is_planned=bool(is_due))
        if number:
            self._stop(number)

    def _hand_over(self, training: Training) -> None:
        state, self._state = self._state or {}, None
        training.slot.capture = lambda: state

    def _stop(self, number: int) -> None:
        trainer = self._trainer
        if self._training:
            self._training.core.saver.wait()
        # A launcher kills all ranks as soon as one has exited.
        trainer.strategy.barrier()
        cluster = trainer._accelerator_connector.cluster_environment
        if getattr(cluster, "auto_requeue", False) and number == cluster.requeue_signal:
            # The requeue ends this job with SIGTERM, which must not count as a second signal.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            trainer._signal_connector._slurm_sigusr_handler_fn(number, None)
        if self._training:
            self._training.stop(number, self._done)
        raise SystemExit(128 + number)
