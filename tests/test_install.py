"""rla as a user gets it: from a wheel and from a git URL, into an environment with one framework or none."""

import shutil
import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement

from tests.left_out import absent_modules
from tests.support import REPOSITORY, Project

FRAMEWORKS = {"torch", "tensorflow"} - absent_modules()
ON_SLURM = ["--backend", "slurm", "--seeds", "1", "--", "python", "use.py"]
MAIN_JOB = """
    import importlib.util, numpy, rla, sys
    from RLA import exp_manager as tester, logger

    assert "site-packages" in rla.__file__ and tester is rla.tester
    framework = sys.argv[1]
    assert {name for name in ("torch", "tensorflow") if importlib.util.find_spec(name)} == {framework} - {"none"}
    if framework == "torch":
        import torch
        weights, into = torch.ones(2), None
    elif framework == "tensorflow":
        import tensorflow as tf
        weights, into = tf.Variable([1.0, 1.0]), {"w": tf.Variable([0.0, 0.0])}
    else:
        weights, into = numpy.ones(2), None

    tester.configure("task", "rla_config.yaml"), tester.log_files_gen(), tester.new_saver(1)
    logger.logkvs({"a": weights[0], "array": weights}), logger.dump()
    tester.writer.add_image("image", numpy.ones((2, 2)))
    tester.save_checkpoint({"w": weights}, {"f": lambda: 1})
    tester.finish()
    _, loaded = tester.load_tester(tester.record_date, "task", "runs").load_checkpoint(into=into)
    assert rla.runs("runs")[-1].metrics()["a"][0] == loaded["w"][0] == 1
    assert not open(tester.log_dir + "warn.txt").read()
"""


def run(*command, status=0):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def link_with_dependencies(name, folder):
    """Links to the installed copy, which saves unpacking a gigabyte again."""
    distribution = metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(distribution.locate_file(top))
    for needed in map(Requirement, distribution.requires or ()):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            link_with_dependencies(needed.name, folder)


def test_a_wheel_and_a_git_url_install_and_run_with_each_framework_alone_and_with_none(project, tmp_path):
    clone = Project(tmp_path / "clone")
    shutil.copytree(REPOSITORY / "rla", clone.folder / "rla", ignore=shutil.ignore_patterns("__pycache__"))
    for file in REPOSITORY.iterdir():
        if file.is_file() and not file.name.startswith("."):
            shutil.copy(file, clone.folder)
    clone.commit_all()
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, clone.folder)
    (site,) = programs.parent.glob("lib/*/site-packages")
    providers = metadata.packages_distributions()
    for framework in FRAMEWORKS:
        (tmp_path / framework).mkdir()
        link_with_dependencies(providers[framework][0], tmp_path / framework)

    (wheel,) = tmp_path.glob("rla-*.whl")
    for source, frameworks in [(wheel, (*FRAMEWORKS, "none")), (f"git+{clone.folder.as_uri()}", ["none"])]:
        run(programs / "pip", "install", "--no-compile", source)
        run(programs / "rla", "init")
        for framework in frameworks:
            (site / "framework.pth").write_text(f"{tmp_path / framework}\n")
            run(programs / "python", project.write("use.py", MAIN_JOB), framework)
        run(programs / "rla", "view", "--export", "report.html")
        assert "pip install submitit" in run(programs / "rla", "sweep", *ON_SLURM, status=1)
        (project.folder / "rla_config.yaml").unlink()
        run(programs / "pip", "uninstall", "--yes", "rla")
    run(programs / "pip", "install", "--editable", clone.folder)
    for modules in ("RLA, rla", "rla, RLA"):
        run(programs / "python", "-c", f"import {modules}; assert RLA.logger is rla.logger")
    for suffix in ({"torch": "pt", "tensorflow": "index"}[framework] for framework in FRAMEWORKS):
        assert len(list(project.root.glob(f"checkpoint/**/*.{suffix}"))) == 1
