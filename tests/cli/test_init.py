import pytest

from tests.support import REPOSITORY


def init(project, *arguments, status=0):
    return project.run("rla", "init", *arguments, program="-m", status=status)


def test_it_writes_a_private_config_that_git_ignores(project):
    project.git("init", "-q")
    init(project)
    config = project.folder / "rla_config.yaml"
    assert config.read_bytes() == (REPOSITORY / "config_template.yaml").read_bytes()
    assert config.stat().st_mode & 0o777 == 0o600
    assert project.git("status", "--porcelain") == "?? .gitignore\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"data", b"data\nrla_config.yaml\n"),
        (b"a\r\nb\r\n", b"a\r\nb\r\nrla_config.yaml\r\n"),
        (b"*.yaml\n", b"*.yaml\n"),
        (b"# rla_config.yaml\n", b"# rla_config.yaml\nrla_config.yaml\n"),
    ],
)
def test_running_it_again_loses_nothing(project, before, after):
    gitignore = project.write("sub/.gitignore", before)
    init(project, "sub")
    config = project.write("sub/rla_config.yaml", "LOG_USED: csv")
    assert "left as it is" in init(project, "sub").stdout
    assert (gitignore.read_bytes(), config.read_text()) == (after, "LOG_USED: csv")


def test_a_folder_that_cannot_be_written_is_named(project):
    project.write("file", "")
    assert "Cannot write file/sub" in init(project, "file/sub", status=1).stderr
