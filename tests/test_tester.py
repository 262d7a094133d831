import collections
import os
import shutil
import threading
import time
from datetime import datetime
from pathlib import Path

import dill
import numpy as np
import pytest
import torch

import rla
from rla import Tester, logger
from rla.errors import ConfigError, RunNotFoundError, StorageError, UsageError
from tests.support import board, files_under, manifest, strict_json, warnings_in


def date_of(tester):
    return f"{tester.record_date:%Y/%m/%d/%H-%M-%S-%f}"


def test_there_is_one_singleton():
    from rla.tester import exp_manager, tester

    assert tester is exp_manager is rla.tester is rla.exp_manager
    assert isinstance(tester, Tester)


def test_the_module_can_be_imported_under_a_name(project):
    result = project.script("import rla.tester as module; print(module.Tester.__name__, module.tester is tester)").run()
    assert result.stdout == "Tester True\n"


def test_a_run_gets_its_dated_directories(project):
    tester = rla.tester
    tester.set_hyper_param(lr=0.1)
    tester.configure(task_table_name="task", rla_config={"MINE": 1}, log_root=Path("runs"))
    tester.set_hyper_param(net={"size": 2}, seed=3)
    tester.add_record_param(["seed"])
    tester.clear_record_param()
    tester.add_record_param(["lr", "net.size"])
    assert not project.root.exists()
    os.chdir(project.folder.parent)
    tester.log_files_gen()
    name = f"{date_of(tester)}_{os.uname().nodename[:32]}_&lr=0.1&net.size=2"
    for kind in ["log", "code", "checkpoint", "results", "tmp_data", "hyperparameter"]:
        assert getattr(tester, f"{kind}_dir") == f"{project.root}/{kind}/task/{name}/"
        assert os.path.isdir(getattr(tester, f"{kind}_dir"))
    assert tester.pkl_file == f"{project.root}/archive_tester/task/{name}.pkl"
    assert tester.pkl_dir == os.path.dirname(tester.pkl_file) + "/"
    assert (tester.data_root, tester.task_name, tester.private_config["MINE"]) == (str(project.root), "task", 1)
    assert abs((datetime.now() - tester.record_date).total_seconds()) < 60
    assert strict_json(Path(tester.log_dir, "parameter.json").read_text()) == {"lr": 0.1, "net": {"size": 2}, "seed": 3}


def test_starting_loads_no_heavy_library_and_opens_no_network_socket(project):
    result = project.script("""
        from _socket import AF_UNIX

        def leads_to_relay(event, args):  # an unnamed pair: any connect or bind still counts
            return (event, *args[1:2]) in [("socket.__new__", AF_UNIX), ("socket.sendmsg", None)]

        def audit(event, args):
            if event.startswith("socket.") and not leads_to_relay(event, args):
                print("SOCKET", event)

        sys.addaudithook(audit)
        heavy = {"torch", "tensorflow", "pandas", "matplotlib", "paramiko"}
        print("loaded", heavy & set(sys.modules), "numpy" in sys.modules)
        import random
        state = random.getstate()
        tester.set_hyper_param(lr=1), tester.configure("task", {"REMOTE_SETTING": {"ftp_server": "localhost"}})
        tester.log_files_gen()
        logger.logkvs({"a": 1.0, "text": "x", "array": [1, 2]}), logger.dump()
        tester.writer.add_image("image", [[0.0, 1.0]])
        tester.new_saver(1), tester.save_checkpoint({"a": 1}), tester.finish()
        print("loaded", heavy & set(sys.modules), random.getstate() == state)
    """).run()
    assert "loaded set() False" in result.stdout and "loaded set() True" in result.stdout
    assert "SOCKET" not in result.stdout


def test_a_call_out_of_order_names_the_missing_step():
    tester = rla.tester
    with pytest.raises(UsageError, match=r"tester\.configure"):
        tester.log_files_gen()
    tester.configure("task")
    for call in [
        lambda: tester.log_dir,
        lambda: tester.writer,
        tester.save_checkpoint,
        tester.load_checkpoint,
        tester.serialize_object_and_save,
    ]:
        with pytest.raises(UsageError, match=r"Call tester\.log_files_gen\(\) first"):
            call()
    assert not hasattr(tester, "results_dir")
    tester.log_files_gen()
    with pytest.raises(UsageError, match=r"time_record\('x'\)"):
        tester.time_record_end("x")
    tester.finish()
    with pytest.raises(UsageError, match="ended"):
        tester.save_checkpoint({})


def test_bad_arguments_name_the_cause(project):
    with pytest.raises(ConfigError, match="log_root and data_root"):
        rla.tester.configure("task", log_root="a", data_root="b")
    rla.tester.configure("task", data_root=project.write("file", ""))
    with pytest.raises(StorageError, match="writable folder"):
        rla.tester.log_files_gen()


def test_a_loop_over_seeds_gives_each_run_its_own_parameters(project):
    tester = rla.tester
    tester.configure("task")
    for seed in range(3):
        tester.set_hyper_param(seed=seed)
        tester.add_record_param(["seed"])
        tester.log_files_gen()
        tester.update_hyper_param("found", seed * 10)
        assert rla.runs("runs")[-1].params["found"] == seed * 10
        tester.add_custom_data("seeds", seed)
        tester.time_step_holder.inc_time()
        logger.record("a", seed), logger.dump()
    tester.hyper_param["late"] = True
    tester.finish()
    runs = rla.runs("runs")
    assert [run.params for run in runs] == [
        {"seed": 0, "found": 0},
        {"seed": 1, "found": 10},
        {"seed": 2, "found": 20, "late": True},
    ]
    for seed, run in enumerate(runs):
        old = tester.load_tester(run.record_date, "task", "runs")
        assert (old.hyper_param, old.custom_data, run.status) == (run.params, {"seeds": [seed]}, "finished")
        assert run.metrics("a").values.tolist() == [[1, seed]]
        assert run.log_dir.name.endswith(f"_&seed={seed}")


def test_a_run_loads_back_after_its_root_moved(tester, project):
    tester.set_hyper_param(schedule=lambda x: x * 2, shape=(1, 2))
    tester.new_saver(2)
    tester.time_step_holder.set_time(np.int32(5))
    tester.save_checkpoint({"w": torch.ones(2)}, related_variable={"eps": 0.5})
    shutil.copytree("runs", "moved [1]")
    before = files_under("moved [1]")

    old = tester.load_tester(date_of(tester), "task", "moved [1]")
    assert old is not tester and old.log_dir.startswith(str(project.folder / "moved [1]"))
    assert (old.hyper_param["schedule"](2), old.hyper_param["shape"]) == (4, (1, 2))
    assert (old.custom_data, old.time_step_holder.get_time()) == ({"eps": 0.5, "time-step": 5}, 5)
    step, state = old.load_checkpoint()
    assert step == 5 and torch.equal(state["w"], torch.ones(2))
    assert files_under("moved [1]") == before and logger.get_dir() == tester.log_dir
    old.update_log_files_location("runs")
    assert (old.checkpoint_dir, old.record_date) == (tester.checkpoint_dir, tester.record_date)
    with pytest.raises(UsageError, match="only reads"):
        old.save_checkpoint({})
    with pytest.raises(UsageError, match="cannot move"):
        tester.update_log_files_location("moved [1]")


def test_the_archive_is_a_dill_pickle_of_the_tester(tester):
    tester.add_custom_data("a", 1)
    tester.serialize_object_and_save()
    for loaded in [dill.loads(Path(tester.pkl_file).read_bytes()), dill.copy(tester)]:
        assert isinstance(loaded, Tester)
        assert (loaded.log_dir, loaded.custom_data) == (tester.log_dir, {"a": [1]})


def test_runs_from_rla_start_have_an_archive_too():
    with rla.start("task", {"lr": 1}) as run:
        run.log({"a": 1}, step=3)
    old = Tester.load_tester(run.record_date, "task", "runs")
    assert (old.hyper_param, old.time_step_holder.get_time()) == ({"lr": 1}, 3)


def test_values_that_do_not_pickle_cost_only_themselves(tester, project, monkeypatch, capsys):
    project.write("../vanishing.py", "class Thing: pass")
    with monkeypatch.context() as patch, open("precious.txt", "w") as handle:
        patch.syspath_prepend(project.folder.parent)
        handle.write("precious")
        tester.custom_data |= {
            "generator": (n for n in "a"),
            "file": [handle],
            "gone": __import__("vanishing").Thing(),
            "fine": (1,),
        }
        tester.finish()
    monkeypatch.delitem(__import__("sys").modules, "vanishing")
    data = tester.load_tester(tester.record_date, "task", "runs").custom_data
    assert data["fine"] == (1,) and "generator object" in data["generator"] and "vanishing.Thing" in data["gone"]
    assert Path("precious.txt").read_text() == "precious"
    assert len(warnings_in(capsys.readouterr().err)) == 2


def test_a_wrong_record_date_lists_the_nearest(tester):
    for wrong in ["2001/01/01/00-00-00-000000", "yesterday", date_of(tester)[:10]]:
        with pytest.raises(RunNotFoundError, match=f"nearest are:\n  {date_of(tester)}"):
            Tester.load_tester(wrong, "task", "runs")
    with pytest.raises(RunNotFoundError, match="Did you mean 'task'"):
        Tester.load_tester(date_of(tester), "tasks", "runs")


def test_a_damaged_archive_points_to_the_reader(tester):
    Path(tester.pkl_file).write_bytes(b"\x80\x04")
    with pytest.raises(StorageError, match=r"rla\.runs\(\)"):
        Tester.load_tester(date_of(tester), "task", "runs")


def test_log_file_finder(tester):
    assert (
        os.path.join(*Tester.log_file_finder(date_of(tester), "task", "runs/checkpoint"), "") == tester.checkpoint_dir
    )
    assert (
        os.path.join(*Tester.log_file_finder(date_of(tester), "task", "runs/archive_tester", "files"))
        == tester.pkl_file
    )


def test_custom_data(tester):
    for number in range(5):
        tester.add_custom_data("all", number)
        tester.add_custom_data("last", number, max_len=2)
        tester.add_custom_data("window", number, collections.deque, max_len=3)
        tester.add_custom_data("one", number, int)
        tester.add_custom_data("replaced", [number], mode="replace")
    assert tester.custom_data == {
        "all": [0, 1, 2, 3, 4],
        "last": [3, 4],
        "window": collections.deque([2, 3, 4]),
        "one": 4,
        "replaced": [4],
    }
    for key in ["window", "one"]:
        tester.print_custom_data(key, prefix="mean/")
    assert logger.getkvs() == {"mean/window": 3, "mean/one": 4}
    tester.clear_custom_data("all")
    assert tester.get_custom_data("all") is None
    with pytest.raises(UsageError, match="Did you mean 'window'"):
        tester.print_custom_data("windw")


def test_timers_record_seconds(tester, project, monkeypatch):
    now = [time.perf_counter()]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def pass_time(seconds):
        now[0] += seconds
        return "result"

    tester.time_record("outer")
    other = threading.Thread(target=lambda: (pass_time(1), rla.time_record("outer")))
    other.start(), other.join()
    pass_time(2)
    rla.time_record_end("outer")
    assert rla.time_used_wrap("inner", pass_time, seconds=1797) == "result"
    tester.update_fph(10)
    frame = project.only_run().metrics()
    assert [frame["time_used/outer"][0], frame["time_used/inner"][0]] == pytest.approx([3, 1797])
    assert frame["fph"][1] == pytest.approx(20, rel=0.01)


def test_the_callback_gets_each_row_and_cannot_end_training(capsys):
    seen = []
    rla.tester.configure("task", log_callback_fn=lambda row: (seen.append((row["time-step"], row["a"])), 1 / 0))
    rla.tester.log_files_gen()
    for step in range(2):
        logger.record("a", 5), logger.dump(step)
    assert seen == [(0, 5), (1, 5)]
    assert len(warnings_in(capsys.readouterr().err)) == 1


def test_printing_arguments_directories_and_large_variables(tester, capsys):
    tester.set_hyper_param(net={"size": 2})
    tester.print_args()
    tester.print_log_dir()

    def caller(buffer, model):
        rla.tester.print_large_memory_variable()

    caller(collections.deque(np.zeros(1024, np.uint8) for _ in range(8192)), torch.nn.Linear(1024, 1024, bias=False))
    out = capsys.readouterr().out
    assert "net.size: 2\n" in out and f"checkpoint_dir: {tester.checkpoint_dir}" in out
    assert "  buffer: 8.1 MB\n  model: 4.0 MB\n" in out
    assert b"model: 4.0 MB" in board(tester).Tensors("large_memory")[0].tensor_proto.string_val[0]
    assert manifest(tester)["params"] == {"net": {"size": 2}}
