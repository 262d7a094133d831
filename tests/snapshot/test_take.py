import os
import sys

import numpy
import pytest

import rla
from rla.snapshot import git, selection
from tests.support import PASSWORD, files_under, manifest, warnings_in

START = 'tester.configure("task", "rla_config.yaml", data_root="runs"); tester.log_files_gen()'


def start(config=None, **options):
    rla.tester.configure("task", config, **{"data_root": "runs"} | options)
    rla.tester.log_files_gen()
    return set(files_under(rla.tester.code_dir))


def test_with_nothing_configured_the_projects_source_is_copied(project):
    for name in ["pkg/model.py", "conf/a.yaml", "requirements.txt", "data.npz", "__pycache__/x.pyc", ".env"]:
        project.write(name, name)
    project.script('rla.start("task")').run("--lr", "3")
    run = project.only_run()
    assert set(files_under(run.code_dir)) == {"train.py", "pkg/model.py", "conf/a.yaml", "requirements.txt"}
    assert files_under(run.code_dir)["pkg/model.py"] == b"pkg/model.py"
    recorded = manifest(run)
    assert recorded["command"] == [sys.executable, "train.py", "--lr", "3"]
    assert recorded["packages"]["numpy"] == numpy.__version__
    assert (recorded["source"], recorded["git"]) == ({"snapshot": ".", "script": "train.py"}, None)


def test_a_script_in_the_home_folder_is_copied_alone(project):
    project.write("other/unrelated.py", "")
    project.script('rla.start("task")').run(env={"HOME": str(project.folder)})
    assert set(files_under(project.only_run().code_dir)) == {"train.py"}


def test_a_script_run_from_elsewhere_brings_its_own_folder(project):
    project.write("../elsewhere/helper.py", "")
    project.run(program=project.write("../elsewhere/main.py", 'import rla; rla.start("task")'))
    assert set(files_under(project.only_run().code_dir)) == {"main.py", "helper.py"}


def test_the_data_root_a_virtualenv_and_a_huge_file_stay_out(project, capsys):
    for name in ["a.py", "notes.md", "env/pyvenv.cfg", "env/lib/x.py", "conda/conda-meta/x.json"]:
        project.write(name, "")
    os.truncate(project.write("data/replay.bin", ""), 2 << 30)
    rla.start("earlier", root="old_runs").finish()
    assert start({"BACKUP_CONFIG": {"backup_code_dir": ["./"]}}) == {"a.py", "notes.md"}
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "data/replay.bin" in warning


def test_the_project_folder_can_be_the_data_root(project):
    project.write("code/model.py", "")
    config = {"BACKUP_CONFIG": {"backup_code_dir": ["./"]}}
    assert start(config, data_root=".") == start(config, data_root=".") == {"code/model.py"}


def test_source_mode_and_run_files(project):
    for name in ["src/a.py", "src/deep/b.txt", "other/c.py", "scripts/go.py", "run.sh", "../shared/d.py"]:
        project.write(name, "")
    (project.folder / "run.sh").chmod(0o755)
    config = {"BACKUP_CONFIG": {"backup_code_dir": ["src", "../shared"]}}
    assert start(config, run_file=["scripts\\go.py", "run.sh"]) == {
        "src/a.py",
        "src/deep/b.txt",
        "shared/d.py",
        "scripts/go.py",
        "run.sh",
    }
    assert os.access(rla.tester.code_dir + "run.sh", os.X_OK)


def test_lib_mode_copies_a_build_that_git_ignores(project):
    for name in ["build/lib/pkg/a.py", "build/lib/pkg/fast.so", "pkg/a.py", "scripts/go.py"]:
        project.write(name, "")
    project.write(".gitignore", "build/\n*.so")
    project.write("conf/c.yaml", "PROJECT_TYPE: {backup_code_by: lib}\nBACKUP_CONFIG: {lib_dir: ../build/lib}")
    project.git("init", "-q")
    assert start("conf/c.yaml", run_file="../scripts/go.py") == {"pkg/a.py", "pkg/fast.so", "go.py"}


def test_the_commit_and_a_diff_that_applies_are_kept(project):
    model = project.write("model.py", "size = 1\n")
    project.commit_all()
    model.write_text("size = 2\n")
    start()
    recorded = manifest(rla.tester)["git"]
    assert (recorded["commit"], recorded["dirty"]) == (project.git("rev-parse", "HEAD").strip(), True)
    project.git("checkout", "model.py")
    project.git("apply", rla.tester.log_dir + "git.diff")
    assert model.read_text() == "size = 2\n"


def test_no_file_and_no_output_contains_the_password(project):
    config = "BACKUP_CONFIG: {backup_code_dir: [./]}\nREMOTE_SETTING:\n  password: %s\n"
    for name in ["rla_config.yaml", "cluster.yaml"]:
        project.write(name, config % "the-old-password")
    project.write("notes.txt", "")
    project.script(f"""
        import argparse
        {START}
        password = "".join(tester.private_config["REMOTE_SETTING"]["password"])
        tester.set_hyper_param(config=tester.private_config)
        tester.set_hyper_param(url=f"ftp://me:{{password}}@host", args=argparse.Namespace(p=password))
        tester.add_record_param(["url"])
        tester.log_files_gen()
        tester.print_args()
        tester.add_custom_data("config", [tester.private_config, password])
        print(tester, tester.private_config, vars(tester)["_config"])
        logger.info(password), logger.warn(password), logger.backup(password)
        logger.logkvs({{"text": password, "config": tester.private_config, "list": [password]}}), logger.dump()
        tester.writer.add_text("text", password)
        tester.new_saver(1), tester.save_checkpoint({{}}, {{"password": password}})
        sys.stderr = open(os.devnull, "w")  # Python's own traceback is the user's output
        raise ValueError(password)
    """)
    project.commit_all()
    project.write("rla_config.yaml", config % PASSWORD)
    project.write("cluster.yaml", config % "another-password")
    project.write("notes.txt", f"sign in with {PASSWORD}")
    (project.folder / "link.txt").symlink_to("rla_config.yaml")
    result = project.run("--password", PASSWORD, status=1)
    stored = files_under(project.root)
    everything = b"".join(stored.values()) + (result.stdout + result.stderr + "".join(stored)).encode()
    for secret in [PASSWORD, "the-old-password", "another-password"]:
        assert secret.encode() not in everything
    assert b"+sign in with ********" in everything
    assert set(files_under(rla.runs(project.root)[0].code_dir)) == {"train.py", "notes.txt"}


def test_a_short_password_is_masked_only_where_it_is_one(project):
    project.write("a.py", 'root = "x"\nconfig = {"password": "root"}\n')
    start({"REMOTE_SETTING": {"password": "root"}})
    assert files_under(rla.tester.code_dir)["a.py"] == b'root = "x"\nconfig = {"password": "********"}\n'


def break_project(project, how, monkeypatch):
    if how == "odd files":
        os.mkfifo("pipe.py")
        os.symlink("loop.py", "loop.py")
        os.symlink(".", "here")
        os.symlink("gone", "dangling.py")
        project.write(os.fsdecode(b"\xff.txt"), "")
        (project.folder / ".gitignore").mkdir()
    elif how == "no commits":
        project.git("init", "-q")
    elif how == "corrupt repository":
        project.commit_all()
        project.write(".git/index", "garbage")
        project.write(".git/HEAD", "garbage")
    elif how == "no git":
        project.commit_all()
        monkeypatch.setenv("PATH", "")
    elif how == "git hangs":
        project.commit_all()
        project.write("../bin/git", "#!/bin/sh\nexec sleep 60").chmod(0o755)
        monkeypatch.setenv("PATH", f"{project.folder.parent / 'bin'}:{os.environ['PATH']}")
        monkeypatch.setattr(git, "TIME_LIMIT_SECONDS", 0.2)


@pytest.mark.parametrize("how", ["odd files", "no commits", "corrupt repository", "no git", "git hangs"])
def test_nothing_about_the_project_stops_a_run(project, how, monkeypatch, capsys):
    project.write("a.py", "")
    break_project(project, how, monkeypatch)
    assert "a.py" in start({"BACKUP_CONFIG": {"backup_code_dir": ["./", "missing"]}}, run_file="gone.py")
    assert project.only_run().status == "running"
    err = capsys.readouterr().err
    assert "'missing'" in err and "'gone.py'" in err


def test_a_deleted_working_directory_does_not_stop_a_run(project, tmp_path, capsys):
    project.folder.rmdir()
    with rla.start("task", root=tmp_path / "runs") as run:
        run.log({"a": 1})
    assert len(rla.runs(tmp_path / "runs")[0].metrics()) == 1
    assert "snapshot is incomplete" in capsys.readouterr().err


def test_a_folder_past_the_limits_keeps_the_top_and_says_so(project, monkeypatch, capsys):
    monkeypatch.setattr(selection, "MAX_FILES", 30)
    for name in ["z.py", *(f"data/{i}.json" for i in range(9))]:
        project.write(name, "")
    assert start() == {"z.py", "data/0.json", "data/1.json"}
    assert "stopped at 3 files" in capsys.readouterr().err


def test_a_password_that_yaml_reads_as_a_number_is_masked(project):
    config = {"REMOTE_SETTING": {"password": 48151623}}
    rla.tester.set_hyper_param(**config, password=48151623)
    start(config)
    rla.logger.logkvs(config), rla.tester.finish()
    assert not [name for name, data in files_under(project.root).items() if b"48151623" in data]
    loaded = rla.tester.load_tester(rla.tester.record_date, "task", "runs").hyper_param
    assert loaded == {"REMOTE_SETTING": {"password": "********"}, "password": "********"}
