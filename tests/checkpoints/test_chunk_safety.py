"""Chunks are as safe as files: under damage, pruning, forks, housekeeping and a full disk."""

import os
import shutil

import numpy as np
import pytest

import rla
from RLA import ExperimentLoader
from rla.checkpoints import chunk_writer
from rla.errors import CheckpointDamagedError
from rla.stored.run import paths_of
from tests.analysis.building import cli
from tests.checkpoints.chunking import MB, assert_no_spare_packs, noise, packs_of, start
from tests.ranks.jobs import Job
from tests.support import files_under, history, warnings_in

ROOT = "runs"


def buffer_after(step):
    """Each step rewrites one eighth. The last eighth never changes, so all checkpoints share the first pack."""
    buffer = noise(2 * MB).reshape(8, -1)
    for done in range(step + 1):
        buffer[done % 7] = noise(buffer.shape[1], seed=done + 1)
    return buffer


def train(total, root=ROOT, at=lambda step, run: None, **options):
    """Each step writes only its own part, so the result is right only if the resume was."""
    buffer = buffer_after(-1)
    with start(root, **{"resume": "auto", "keep": 2} | options) as run:
        run.track(buffer=buffer)
        for step in run.steps(total):
            buffer[step % 7] = noise(buffer.shape[1], seed=step + 1)
            run.log({"sum": int(buffer.sum())})
            run.checkpoint(score=-abs(step - 1), wait=True)
            at(step, run)
    return run


def crashed_after(last, **options):
    with pytest.raises(ZeroDivisionError):
        train(99, at=lambda step, run: 1 / (last - step), **options)
    return rla.runs(ROOT)[-1]


def assert_whole(run, steps):
    assert run.checkpoints() == steps
    for step in steps:
        assert np.array_equal(run.load_checkpoint(step)[1]["buffer"], buffer_after(step))


def shared_pack(run):
    return max(run.checkpoint_dir.glob("chunks/*"), key=lambda path: path.stat().st_size)


def flip_a_bit(path, keeps_time=False):
    before, data = path.stat(), bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if keeps_time else 10**9)))


DAMAGES = {
    "were altered": flip_a_bit,
    "is missing": lambda path: path.unlink(),
    "bytes instead of": lambda path: os.truncate(path, 5),
}


def test_the_best_and_those_kept_for_good_keep_their_chunks():
    train(20, keep=1, best="max", keep_every=9)
    (run,) = rla.runs(ROOT)
    assert_whole(run, [1, 8, 17, 19])
    assert_no_spare_packs(run)


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_the_newest_pack_falls_back_and_deletes_nothing(damage, capsys):
    run = crashed_after(4)
    packs = sorted(run.checkpoint_dir.glob("chunks/*"), key=lambda path: path.stat().st_mtime_ns)
    DAMAGES[damage](packs[-1])
    held = packs_of(run).keys()
    assert np.array_equal(run.load_checkpoint()[1]["buffer"], buffer_after(3))
    assert train(20).resumed_from == 3
    assert [damage in line for line in warnings_in(capsys.readouterr().err)] == [True, True]
    assert_whole(run, [1, 18, 19])
    assert held <= packs_of(run).keys()

    shutil.rmtree(run.checkpoint_dir / "damaged")
    assert "Deleted" in cli("repair", "latest", "-y").stdout
    assert_no_spare_packs(run)
    assert_whole(run, [1, 18, 19])


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_a_pack_that_all_share_stops_the_start_until_it_is_mended(damage):
    run = crashed_after(4)
    pack, rows = shared_pack(run), history(run)
    sound = pack.read_bytes()
    DAMAGES[damage](pack)
    before = files_under(run.checkpoint_dir)
    for _ in range(2):
        with pytest.raises(CheckpointDamagedError, match=rf"{pack.name}.*{damage}.*copy of the run"):
            train(9)
    with pytest.raises(CheckpointDamagedError, match=pack.name):
        run.load_checkpoint()
    assert pack.name in cli("repair", "latest", "-y", status=1).stderr
    assert files_under(run.checkpoint_dir) == before and history(rla.runs(ROOT)[0]).equals(rows)

    pack.write_bytes(sound)
    assert train(9).resumed_from == 4
    assert_whole(run, [1, 7, 8])


@pytest.mark.parametrize("damage", [*DAMAGES, "unseen"])
def test_a_live_run_does_not_build_on_a_damaged_pack(damage, monkeypatch):
    monkeypatch.setattr(chunk_writer, "RECHECK_SECONDS", 0 if damage == "unseen" else 600)
    spoil = DAMAGES.get(damage, lambda path: flip_a_bit(path, keeps_time=True))
    # Only a recheck finds damage that left no trace, and each save rechecks one pack.
    last = 11 if damage == "unseen" else 3
    train(last + 1, at=lambda step, run: step == 2 and spoil(shared_pack(run)))
    assert np.array_equal(rla.runs(ROOT)[0].load_checkpoint(last)[1]["buffer"], buffer_after(last))


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("{"), lambda path: path.unlink()])
def test_a_checkpoint_without_its_receipt_keeps_every_pack_that_it_may_need(spoil):
    run = crashed_after(4)
    whole = files_under(run.checkpoint_dir)
    spoil(run.checkpoint_dir / "checkpoint-3.rla.json")
    cli("repair", "latest", "-y")
    train(20)
    for name in whole:
        if name.startswith("checkpoint-3."):
            (run.checkpoint_dir / name).write_bytes(whole[name])
    assert_whole(run, [1, 3, 18, 19])


def test_a_file_of_the_scripts_own_keeps_no_packs():
    train(20, at=lambda step, run: (run.checkpoint_dir / "checkpoint-1000.pt").write_bytes(b"by torch.save"))
    assert_no_spare_packs(rla.runs(ROOT)[0])


def test_a_fork_outlives_its_parent():
    parent = crashed_after(4)
    train(4, fork=parent, fork_at=3, resume=None)
    cli("rm", parent.record_date, "-y"), cli("trash", "--empty", "-y")
    (fork,) = rla.runs(ROOT)
    assert_whole(fork, [3])
    assert_no_spare_packs(fork)
    train(6, resume=fork)
    assert_whole(fork, [3, 4, 5])


@pytest.mark.parametrize(
    ("commands", "root"),
    [
        (["mv latest --to other -y", "mv latest --to t -y"], ROOT),
        (["archive latest -y"], "runs/arc"),
        (["archive latest --copy -y", "rm latest -y", "trash --empty -y"], "runs/arc"),
        (["rm latest -y", "restore"], ROOT),
        (["repair latest -y"], ROOT),
    ],
)
def test_housekeeping_takes_the_chunks_along(commands, root):
    crashed_after(4)
    for command in commands:
        cli(*command.split())
    assert train(6, root).resumed_from == 4
    (run,) = rla.runs(root)
    assert_whole(run, [1, 4, 5])
    assert {path.parent.parent for path in paths_of(run).root.rglob("*.pack")} == {run.checkpoint_dir}


def test_repair_asks_before_it_frees_the_chunks_of_checkpoints_deleted_by_hand():
    train(12, keep=0)
    (run,) = rla.runs(ROOT)
    for path in run.checkpoint_dir.glob("checkpoint-?.*"):
        path.unlink()
    (run.checkpoint_dir / "chunks/notes.txt").write_text("mine")
    before = packs_of(run)
    cli("repair", "latest", "--dry-run"), cli("repair", "latest", answer="y\nn\n", status=1)
    assert packs_of(run) == before
    cli("repair", "latest", "-y")
    (run.checkpoint_dir / "chunks/notes.txt").unlink()
    assert_no_spare_packs(run)
    assert_whole(run, [10, 11])


def test_a_run_that_continues_another_gets_the_packs_that_it_needs():
    parent = crashed_after(12)
    rla.tester.configure("next", {"LOG_USED": []}, data_root=ROOT)
    rla.tester.log_files_gen()
    loader = ExperimentLoader()
    loader.config("t", parent.record_date, ROOT)
    loader.fork_log_files()
    rla.tester.finish()
    shutil.rmtree(parent.checkpoint_dir)
    (child,) = rla.runs(ROOT, "next")
    assert_whole(child, [12])
    assert_no_spare_packs(child)


@pytest.mark.parametrize("waiting_bytes", [0, chunk_writer.WAITING_BYTES])
def test_a_full_disk_fails_the_save_and_leaves_nothing_behind(project, on_small_disk, waiting_bytes):
    project.script(f"""
        import numpy as np
        from rla.checkpoints import chunk_writer

        chunk_writer.WAITING_BYTES = {waiting_bytes}
        buffer = np.zeros(4 << 20, np.uint8)
        with rla.start("t", root="disk/runs", incremental=True, config={{"LOG_USED": []}}) as run:
            run.track(buffer=buffer)
            for run.step, size in enumerate([1 << 18, len(buffer), 1 << 19]):
                buffer[:] = 0
                buffer[:size] = np.random.default_rng(0).integers(1, 256, size)
                try:
                    run.checkpoint(wait=True)
                except rla.errors.CheckpointError as error:
                    print(error)
    """)
    assert "free space" in on_small_disk().stdout
    run = project.only_run()
    assert run.checkpoints() == [0, 2]
    assert np.count_nonzero(run.load_checkpoint()[1]["buffer"]) == 1 << 19
    assert_no_spare_packs(run)


def test_each_rank_has_its_own_arrays(project):
    project.script("""
        import numpy as np

        rank = int(os.environ["SLURM_PROCID"])
        shared, own = np.zeros((8, 1 << 15)), np.zeros((8, 1 << 15))
        with rla.start("t", resume="auto", incremental=True, keep=1) as run:
            run.track(shared=shared)
            run.track_per_rank(own=own)
            for step in run.steps(12):
                shared[step % 8] += step
                own[step % 8] += np.arange(1 << 15) * (rank + 1) + step
                run.checkpoint(wait=True)
                if (rank, step, run.resumed_from) == (0, 9, None):
                    sys.exit(3)
    """)
    for process in Job(project).ranks.values():
        process.output()
    assert not warnings_in("".join(Job(project).end()))
    run = project.only_run()
    assert run.resumes == [{"step": 9, "problems": []}]
    assert run.load_checkpoint()[1]["shared"][:, 0].tolist() == [8, 10, 12, 14, 4, 5, 6, 7]
    for rank in (0, 1):
        own = run.load_checkpoint(rank=rank)[1]["own"]
        assert own[:, 1].tolist() == [*(2 * rank + n for n in (10, 12, 14, 16)), *(rank + n for n in (5, 6, 7, 8))]
    assert_no_spare_packs(run)
