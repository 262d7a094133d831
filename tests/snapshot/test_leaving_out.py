import errno
import os
import shutil
from pathlib import Path

import pytest

import rla
from rla.snapshot import selection
from rla.snapshot.take import files_in
from tests.support import files_under, manifest, warnings_in

OF_SECRETS = """
    secrets.json kaggle.json conf/credentials.yaml api_keys.toml secrets.prod.yml client_secret_12-ab.apps.json
    service-account.json token.json secrets/anything.yaml set_secrets.sh
"""
ORDINARY = """
    secrets.py tokenizer.json added_tokens.json special_tokens_map.json secret_room.yaml secrets.example.yaml keys.json
"""


def start(**backup):
    with rla.start("task", config={"BACKUP_CONFIG": backup}) as run:
        return run


def test_files_of_secrets_are_left_out_and_named(project, capsys):
    for name in (OF_SECRETS + ORDINARY).split():
        project.write(name, "")
    assert set(files_under(start().code_dir)) == set(ORDINARY.split())
    (warning,) = warnings_in(capsys.readouterr().err)
    assert all(name in warning for name in OF_SECRETS.split())


def test_a_named_folder_does_not_ask_for_the_secrets_in_it(project):
    for name in ["a.txt", ".envrc", ".netrc", "prod.env", "tls.pem", "id_rsa", ".aws/config", "../kaggle.json"]:
        project.write(name, "")
    os.symlink("../kaggle.json", "link.json")
    assert set(files_under(start(backup_code_dir=["."]).code_dir)) == {"a.txt"}


@pytest.mark.parametrize("backup", [{"backup_code_dir": ["secrets.json"]}, {"ignore_code_paths": ["!secrets.json"]}])
def test_a_file_of_secrets_that_is_asked_for_is_kept_whole(project, backup, capsys):
    project.write("secrets.json", '{"password": "abc"}')
    assert files_under(start(**backup).code_dir) == {"secrets.json": b'{"password": "abc"}'}
    assert not warnings_in(capsys.readouterr().err)


def test_the_diff_leaves_out_what_the_snapshot_does(project):
    kept = ["model.py", "a b.py", 'é"\t.py', "conf/a.yaml"]
    left_out = [".env", ".envrc", "sub/.env.local", "é/.env", "secrets.json", "private/a.py", "notes.txt", "big.json"]
    for name in [*kept, *left_out, "gone.py", "gone/.env", "gone/kaggle.json"]:
        project.write(name, f"before {'kept' if name in [*kept, 'gone.py'] else 'withheld'}\n")
    project.commit_all()
    for name in [*kept, *left_out]:
        project.write(name, "after kept\n" if name in kept else "after withheld\n" * (200 if "big" in name else 1))
    for name in ["gone.py", "gone/.env", "gone/kaggle.json"]:
        os.unlink(name)
    run = start(ignore_code_paths=["private/"], max_file_mb=0.001)
    diff = Path(run.log_dir, "git.diff")
    assert "withheld" not in diff.read_text() and manifest(run)["git"]["dirty"]
    project.git("checkout", ".")
    project.git("apply", diff)
    assert [Path(name).read_text() for name in kept] == ["after kept\n"] * 4 and not os.path.exists("gone.py")


def fill(folder, count, ending):
    """With hard links, which are quick to make."""
    folder.mkdir(parents=True)
    for index in range(count):
        if index % 10_000 == 0:
            (first := folder / f"{index}{ending}").touch()
        else:
            os.link(first, f"{folder}/{index}{ending}")


SOURCE = {"src/a.py", "src/pkg/deep/er/b.py", "src/conf/c.yaml"}


def test_100_000_images_do_not_crowd_out_the_source(project, capsys):
    fill(project.folder / "data", 100_000, ".png")
    for name in [*SOURCE, "data/loader.py"]:
        project.write(name, "")
    assert set(files_under(start().code_dir)) == {*SOURCE, "data/loader.py"}
    assert not warnings_in(capsys.readouterr().err)


@pytest.mark.parametrize("backup", [{}, {"backup_code_dir": ["data", "src"]}])
@pytest.mark.parametrize(("folders", "ending"), [(1, ".png"), (1, ".json"), (50, ".png"), (50, ".json")])
def test_data_past_every_limit_does_not_crowd_out_the_source(project, monkeypatch, capsys, backup, folders, ending):
    for name, limit in {"MAX_FILES": 100, "MAX_ENTRIES_VISITED": 500, "LARGE_FOLDER": 100}.items():
        monkeypatch.setattr(selection, name, limit)
    for index in range(folders):
        fill(project.folder / "data" / str(index), 1000 // folders, ending)
    for name in SOURCE:
        project.write(name, "")
    assert set(files_under(start(**backup).code_dir)) >= SOURCE
    assert "stopped at" in capsys.readouterr().err


@pytest.mark.parametrize("failures", [2, 1000])
def test_a_failed_listing_never_passes_for_an_empty_folder(project, monkeypatch, capsys, failures):
    project.write("src/a.py", "")
    left, scandir = [failures], os.scandir

    def failing(path):
        if str(path).endswith("project/src") and left[0]:
            left[0] -= 1
            raise OSError(errno.ESTALE, "Stale file handle")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    run = start()
    if failures == 2:
        assert Path(run.code_dir, "src/a.py").exists()
    else:
        assert "leaves out src: not readable" in capsys.readouterr().err
        with pytest.raises(rla.errors.UnreadableError):
            files_in(project.folder)


def test_a_resume_without_the_earlier_snapshot_takes_one_and_reports_no_change(project, capsys):
    project.write("a.py", "")
    first = start()
    shutil.rmtree(first.code_dir)
    with rla.start("task", resume=first.record_date) as run:
        assert set(files_under(run.code_dir)) == {"rla-resume-2/a.py"}
    assert "source changed" not in capsys.readouterr().err
