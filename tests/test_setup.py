"""What the README's commands do on a Python for which a package has no release."""

import os
import shutil
import subprocess
import sys
import zipfile

from tests.support import REPOSITORY


def write_wheel(folder, name, version, python="py3"):
    with zipfile.ZipFile(folder / f"{name}-{version}-{python}-none-any.whl", "w") as wheel:
        about = f"{name}-{version}.dist-info"
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {python}-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")


def test_setup_takes_another_torch_and_leaves_out_only_development_packages(project, tmp_path):
    shutil.copytree(REPOSITORY / "scripts", "scripts")
    project.write("pyproject.toml", "")
    project.write("requirements/example.txt", "torch==2.13.0\ngymnasium>=1\n")
    project.write("requirements/dev.txt", "-r example.txt\nray>=2  # a remark\nray-like>=1")
    write_wheel(tmp_path, "torch", "2.13.0", python="py2")
    write_wheel(tmp_path, "torch", "2.15.0")
    write_wheel(tmp_path, "ray_like", "1.0")
    pip = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}

    def set_up():
        env = os.environ | pip | {"PYTHON": sys.executable}
        return subprocess.run(["bash", "scripts/setup.sh", "dev"], env=env, capture_output=True, text=True)

    refused = set_up()
    assert refused.returncode == 1 and "No matching distribution found for gymnasium" in refused.stderr
    write_wheel(tmp_path, "gymnasium", "1.0")
    result = set_up()
    assert result.returncode == 0, result.stderr
    assert "torch==2.13.0 has no wheel" in result.stdout and "ray has no fitting release" in result.stdout
    installed = {path.stem for path in project.folder.glob(".venv/lib/*/site-packages/*.dist-info")}
    assert {"torch-2.15.0", "gymnasium-1.0", "ray_like-1.0"} <= installed


def test_which_tests_are_skipped(project):
    for name in ("quick.py", "left_out.py"):
        project.write(f"tests/{name}", (REPOSITORY / "tests" / name).read_text())
    project.write("tests/support.py", "import pathlib; REPOSITORY = pathlib.Path.cwd()")
    project.write("requirements/dev.txt", "left-out>=1\npytest\n")
    project.write("tests/test_whole.py", "import left_out")
    project.write(
        "tests/test_some.py",
        """
        import subprocess, pytest
        def test_plain(): subprocess.run(["git", "--version"])
        def test_program(): subprocess.run(["true"])
        @pytest.mark.quick
        def test_marked_quick(): subprocess.run(["true"])
        @pytest.mark.slow
        def test_marked_slow(): pass
        def test_left_out(): import left_out
        def test_asked_for(): raise ImportError("It needs left_out. Run `pip install left_out`.")
        def test_misspelt(): import no_such_module
        """,
    )

    def outcomes(*options, ci=""):
        arguments = ["pytest", "-p", "tests.quick", "-p", "tests.left_out", "--import-mode=importlib", *options]
        env = {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return project.run(*arguments, "--continue-on-collection-errors", program="-m", status=1, env=env).stdout

    assert "1 failed, 2 passed, 4 skipped, 1 deselected" in outcomes("--quick")
    assert "1 failed, 4 passed, 3 skipped" in outcomes()
    assert "3 failed, 4 passed" in outcomes(ci="true")
