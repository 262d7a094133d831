import shutil
import subprocess
import sys

from tests.support import REPOSITORY, Project

USE = """
    import numpy, rla, sys
    assert "site-packages" in rla.__file__
    rla.tester.configure("task", "rla_config.yaml"), rla.tester.log_files_gen(), rla.tester.new_saver(1)
    rla.logger.logkvs({"a": 1.0, "array": [1, 2]}), rla.logger.dump()
    rla.tester.writer.add_image("image", numpy.ones((2, 2)))
    rla.tester.save_checkpoint({"w": numpy.ones(2)}, {"f": lambda: 1})
    assert rla.runs("runs")[-1].metrics()["a"][0] == rla.runs("runs")[-1].load_checkpoint()[1]["w"][0]
    assert not open(rla.tester.log_dir + "warn.txt").read()
"""


def test_a_wheel_and_a_git_url_install_and_run_without_any_framework(project, tmp_path):
    def run(*command):
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    clone = Project(tmp_path / "clone")
    shutil.copytree(REPOSITORY / "rla", clone.folder / "rla", ignore=shutil.ignore_patterns("__pycache__"))
    for file in REPOSITORY.iterdir():
        if file.is_file() and not file.name.startswith("."):
            shutil.copy(file, clone.folder)
    clone.commit_all()
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, clone.folder)
    for source in [*tmp_path.glob("rla-*.whl"), f"git+{clone.folder.as_uri()}"]:
        run(programs / "pip", "install", "--no-compile", source)
        run(programs / "rla", "init")
        run(programs / "python", project.write("use.py", USE))
        (project.folder / "rla_config.yaml").unlink()
        run(programs / "pip", "uninstall", "--yes", "rla")
    assert len(list(project.root.glob("checkpoint/**/*.pkl"))) == 2
