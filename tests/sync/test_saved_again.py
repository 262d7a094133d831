"""A live run saves a step again, as every loop does at its end, while a pass is looking at that checkpoint."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest

import rla
from rla.checkpoints.listing import scan
from rla.store import atomic
from rla.sync import checkpoints
from rla.sync.transports.local import LocalTransport
from tests.checkpoints.chunking import MB
from tests.checkpoints.test_chunk_safety import flip_a_bit

in_both_directions = pytest.mark.parametrize("command", ["push", "pull"])


class Replay:
    """A real run's checkpoint folder as it was after each rename of its saves, to be put back at any instant."""

    def __init__(self, remote, command, monkeypatch, contents, **options):
        self.remote, self.command, self.stages = remote, command, []
        self.looks, self.due = 0, {}
        remote.configure(kinds=["log", "checkpoint"])
        source, self.target = ("runs", remote.root) if command == "push" else (remote.root, "runs")
        with rla.start("t", root=source, config={"LOG_USED": []}, **options) as run, monkeypatch.context() as patch:
            self.folder, state = Path(run.checkpoint_dir), {"held": contents[0]}
            run.track(state=state)
            run.checkpoint(wait=True)
            self._keep()
            for name in ("rename", "replace"):
                patch.setattr(atomic, name, self._keeping(getattr(atomic, name)))
            for state["held"] in contents[1:]:
                run.checkpoint(wait=True)
                self._keep()
        for name in ("_list", "_stat", "_read"):
            monkeypatch.setattr(LocalTransport, name, self._in_transport(getattr(LocalTransport, name)))
        monkeypatch.setattr(checkpoints, "measure", self._in_measure(checkpoints.measure))

    def sync(self, stage, due=(), status=0):
        """Into a target without the run. `due` says, by the count of looks at the source, which stage follows."""
        # The folders above the run's own stay: making and removing them would take most of the time.
        for folder in list(Path(self.target).glob("[!.]*/t/*/*/*/*")):
            shutil.rmtree(folder)
        for sync_state in list(Path("runs/.rla-sync").rglob("*.json")):
            sync_state.unlink()
        self.show(stage)
        self.looks, self.due = 0, dict(due)
        output = self.remote.rla(self.command, status=status)
        self.due = {}
        return output

    def show(self, stage):
        shutil.rmtree(self.folder)
        shutil.copytree(self.stages[stage], self.folder)

    def receipts_at_target(self):
        """Of its checkpoints, each of which has to be whole."""
        (run,) = rla.runs(self.target)
        found = scan(run.checkpoint_dir)
        for checkpoint in found:
            checkpoint.verify()
        return [checkpoint.path(checkpoint.receipt).read_bytes() for checkpoint in found]

    def _keep(self):
        self.stages.append(shutil.copytree(self.folder, f"stages/{len(self.stages)}"))

    def _keeping(self, move):
        def call(source, target):
            move(source, target)
            if Path(target).is_relative_to(self.folder) and ".staging-" not in str(target):
                self._keep()

        return call

    def _look(self, path):
        if Path(path).absolute().is_relative_to(self.folder):
            self.looks += 1
            if self.looks in self.due:
                self.show(self.due[self.looks])

    def _in_transport(self, function):
        def call(transport, path, *arguments):
            self._look(transport.root / path)
            return function(transport, path, *arguments)

        return call

    def _in_measure(self, function):
        def call(path):
            self._look(path)
            return function(path)

        return call


@pytest.mark.slow
@in_both_directions
@pytest.mark.parametrize(
    ("contents", "options"),
    [
        pytest.param(["a", "b"], {}, id="same size"),
        pytest.param(["a", "b" * 99], {}, id="larger"),
        pytest.param([np.full(MB, fill, np.uint8) for fill in (1, 2)], {"incremental": True}, id="packs"),
    ],
)
def test_nothing_is_called_damaged_and_no_mixture_arrives(remote, monkeypatch, command, contents, options):
    replay = Replay(remote, command, monkeypatch, contents, **options)
    last = len(replay.stages) - 1
    assert last >= 4
    assert any(replay.folder.glob("chunks/*")) == bool(options)
    replay.sync(last)
    newest = replay.receipts_at_target()
    assert len(newest) == 1
    for early, late in itertools.combinations(range(last + 1), 2):
        for look in itertools.count(2):
            assert "checksum" not in replay.sync(early, {look: late}), (early, late, look)
            replay.receipts_at_target()
            if replay.looks < look:
                break
        replay.show(last)
        remote.rla(command)
        assert replay.receipts_at_target() == newest


@in_both_directions
def test_a_second_save_under_the_same_hidden_name_is_not_taken_for_the_first(remote, monkeypatch, command):
    replay = Replay(remote, command, monkeypatch, ["a", "b", "c"])
    committing = [index for index, stage in enumerate(replay.stages) if any(Path(stage).glob(".committed-*/*"))]
    half = len(committing) // 2
    for early, late, look in itertools.product(committing[:half], committing[half:], range(2, 7)):
        assert "checksum" not in replay.sync(early, {look: late}), (early, late, look)
        replay.receipts_at_target()


@in_both_directions
def test_one_that_was_saved_again_after_the_listing_goes_in_the_same_pass(remote, monkeypatch, command):
    replay = Replay(remote, command, monkeypatch, ["a", "b" * 99])
    replay.sync(0, {2: -1})
    assert replay.receipts_at_target() == [next(replay.folder.glob("*.rla.json")).read_bytes()]


@in_both_directions
@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: path.write_bytes(b"short")])
def test_damage_is_reported_wherever_a_kill_stopped_the_save(remote, monkeypatch, command, damage):
    replay = Replay(remote, command, monkeypatch, ["a", "b"])
    for index, stage in enumerate(replay.stages):
        (checkpoint,) = scan(Path(stage))
        damage(checkpoint.path(f"{checkpoint.stem}.rla.state"))
        assert "does not match its checksums" in replay.sync(index, status=1)
        assert replay.receipts_at_target() == []
