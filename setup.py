"""Metadata is in pyproject.toml. This ships the config template inside the package, for `rla init`."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

TEMPLATE = "config_template.yaml"


class BuildWithTemplate(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            self.copy_file(TEMPLATE, str(Path(self.build_lib, "rla", TEMPLATE)))


setup(cmdclass={"build_py": BuildWithTemplate})
