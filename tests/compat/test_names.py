import argparse
import importlib
import pickle
import shutil
from pathlib import Path

import dill
import pytest
from RLA.rla_argparser import arg_parser_postprocess, boolean_flag
from RLA.utils.utils import load_yaml

import RLA
import rla
from rla.errors import ConfigError, SyncError
from tests.analysis.building import OldRun
from tests.support import PASSWORD, require
from tests.sync.servers import SBIN, Pyftpdlib, Sshd

CONSTANTS = "LOG CODE CHECKPOINT ARCHIVE_TESTER OTHER_RESULTS TMP_DATA HYPARAMETER DEFAULT_X_NAME"
TIMERS = "time_used_wrap time_record time_record_end time_tracker"
NAMES = {
    "RLA": "exp_manager logger time_step_holder time_tracker ExperimentLoader fork_log_file_fn "
    "update_hyper_parameters_fn MatplotlibRecorder ImgRecorder plot_func single_experiment_query "
    f"experiment_data_query {CONSTANTS}",
    "RLA.auto_ftp": "FTPHandler SFTPHandler",
    "RLA.const": CONSTANTS,
    "RLA.easy_log.complex_data_recorder": "MatplotlibRecorder ImgRecorder",
    "RLA.easy_log.const": CONSTANTS,
    "RLA.easy_log.exp_loader": "ExperimentLoader exp_loader",
    "RLA.easy_log.log_tools": "DeleteLogTool ArchiveLogTool MigrateLogTool ViewLogTool PrettyPlotterTool Filter",
    "RLA.easy_log.logger": "record_tabular dump_tabular open_time_tracker log_time_tracker",
    "RLA.easy_log.simple_mat_plot": "simple_plot simple_hist simple_scatter",
    "RLA.easy_log.tester": "Tester tester exp_manager import_hyper_parameters load_from_record_date "
    "fork_tester_log_files",
    "RLA.easy_log.time_step": "TimeStepHolder time_step_holder",
    "RLA.easy_log.time_used_recorder": TIMERS,
    "RLA.easy_log.tools": TIMERS,
    "RLA.easy_plot.plot_func": "plot_res_func",
    "RLA.easy_plot.plot_func_v2": "plot_func",
    "RLA.easy_plot.plot_saved_images": "plot_saved_images",
    "RLA.easy_tf.saver_tools": "new_saver save_checkpoint load_checkpoint",
    "RLA.query_tool": "single_experiment_query experiment_data_query",
    "RLA.rla_argparser": "boolean_flag arg_parser_postprocess",
    "RLA.utils.utils": "load_yaml",
}


def test_a_name_means_one_object_wherever_it_is_imported_from():
    seen = {name: getattr(rla, name) for name in rla.__all__}
    for module, names in NAMES.items():
        exec(f"from {module} import *", exported := {})
        for name in names.split():
            assert seen.setdefault(name, exported[name]) == exported[name], (module, name)
    assert [seen[name] for name in CONSTANTS.split()] == [
        *["log", "code", "checkpoint", "archive_tester"],
        *["results", "tmp_data", "hyperparameter", "time-step"],
    ]
    assert importlib.import_module("RLA.easy_log.logger") is rla.logger
    assert RLA.time_step_holder is rla.tester.time_step_holder


@pytest.mark.parametrize("first", ["rla", "RLA", "RLA.easy_log.logger"])
def test_either_import_may_come_first_and_none_loads_a_heavy_library(project, first):
    code = f"""
        import {first}
        import {", ".join(NAMES.keys() - {"RLA.auto_ftp"})}, rla, sys
        import RLA.easy_log.logger as logger
        from RLA.easy_log.tester import tester
        logger.assigned = 1
        assert rla.logger.assigned == 1 and tester is rla.tester is RLA.exp_manager
        print(sorted({{"matplotlib", "PIL", "pandas", "torch", "tensorflow", "paramiko"}} & set(sys.modules)))
    """
    assert project.run(program=project.write("imports.py", code)).stdout == "[]\n"


def test_the_flags():
    parser = argparse.ArgumentParser()
    parser.add_argument("--info", default="mine")
    boolean_flag(parser, "use-gpu", default=True)
    boolean_flag(parser, "render", help="shows the environment")
    assert arg_parser_postprocess(parser) is parser
    defaults = {"info": "mine", "use_gpu": True, "render": False, "loaded_task_name": "", "loaded_date": ""}
    assert vars(parser.parse_args([])) == defaults
    assert vars(parser.parse_args(["--no-use-gpu", "--render"])) == defaults | {"use_gpu": False, "render": True}
    assert arg_parser_postprocess(argparse.ArgumentParser()).parse_args([]).info == "default exp info"


def test_load_yaml_reads_data_and_runs_nothing(project):
    text = "\ufefflr: 1e-3\r\nsize: !!python/tuple [1, 2]\r\ntrap: !!python/object/apply:os.mkdir [sprung]\r\n"
    assert load_yaml(project.write("a.yaml", text.encode())) == {"lr": 0.001, "size": [1, 2], "trap": "<os.mkdir>"}
    assert not Path("sprung").exists()
    with pytest.raises(ConfigError, match="line 2") as raised:
        load_yaml(project.write("b.yaml", f"REMOTE_SETTING:\n\tpassword: {PASSWORD}\n"))
    assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize("loads", [dill.loads, pickle.loads])
def test_a_program_may_unpickle_an_old_tester_itself(loads):
    old = OldRun()
    old.pickled({"seed": 88}, task_name="old", data_root="runs", log_dir=f"{old.log}/", hyper_param_record=["seed=88"])
    loaded = loads(old.archive.read_bytes())
    assert isinstance(loaded, rla.Tester) and Path(loaded.log_dir) == old.log.absolute()
    assert (loaded.hyper_param, loaded.hyper_param_record) == ({"seed": 88}, ["seed=88"])
    assert (loaded.task_table_name, loaded.time_step_holder.get_time()) == ("old", 900)
    assert PASSWORD not in repr(loaded.private_config)


@pytest.mark.parametrize("protocol", ["ftp", "sftp"])
def test_single_files_to_and_from_a_server(project, tmp_path, monkeypatch, protocol):
    from RLA.auto_ftp import FTPHandler, SFTPHandler

    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    require(protocol == "ftp" or shutil.which("sshd", path=SBIN), "sshd")
    project.write("local/a.txt", "a"), project.write("local/b.pyc", "b")
    with (Pyftpdlib if protocol == "ftp" else Sshd)(tmp_path / "server") as server:
        keys = {key: value for key, value in server.settings.items() if key in ("key_file", "known_hosts")}
        account = ["127.0.0.1", server.settings["username"], server.settings.get("password")]
        handler = (SFTPHandler if keys else FTPHandler)(*account, server.port, project.write("ignore", "*.pyc"), **keys)
        for name in ("a.txt", "b.pyc"):
            handler.upload_file(f"{tmp_path}/remote/new", "local", name)
        handler.download_file(f"{tmp_path}/remote/new/a.txt", "back/a.txt")
        with pytest.raises(SyncError, match=r"b\.pyc"):
            handler.download_file(f"{tmp_path}/remote/new/b.pyc", "back/a.txt")
        handler.close()
    assert Path("back/a.txt").read_text() == "a"
