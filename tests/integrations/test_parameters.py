import argparse
import dataclasses
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

import rla
from rla.store import params
from tests.integrations.stopping import KILLED, write
from tests.support import PASSWORD, REPOSITORY, files_under, steps_in_every_view, warnings_in

EXPECTED = {"lr": 0.1, "net": {"hidden": [64, 64]}, "data": "sets"}
CONFIGS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("ab ./:"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", min_size=1), inner, max_size=3),
    max_leaves=8,
)
APP = """
    import hydra

    @hydra.main(".", "settings", "1.3")
    def main(config):
        assert "outputs" in os.getcwd()
        {}

    main()
"""
SETTINGS = """
    seed: 1
    out: ${hydra:runtime.output_dir}/plots
    hydra: {job: {chdir: true}}
"""


@dataclasses.dataclass(slots=True)
class Net:
    hidden: tuple[int, ...] = (64, 64)


@dataclasses.dataclass
class Settings:
    lr: float = 0.1
    net: Net = dataclasses.field(default_factory=Net)
    data: Path = Path("sets")


SOURCES = {
    "argparse": argparse.Namespace(lr=0.1, net=argparse.Namespace(hidden=[64, 64]), data=Path("sets")),
    "dataclass": Settings(),
    "structured": OmegaConf.structured(Settings),
    "yaml": OmegaConf.create("{lr: 0.1, net: {hidden: [64, '${net.hidden[0]}']}, data: sets}"),
}


@pytest.mark.parametrize("source", SOURCES)
def test_parameters_are_stored_as_plain_values(project, source):
    rla.start("task", SOURCES[source], name_by=["lr", "net.hidden"]).finish()
    assert project.only_run().params == EXPECTED
    assert project.only_run().log_dir.name.endswith("&lr=0.1&net.hidden=(64,64)")


def test_the_singleton_takes_an_unpacked_config(project, tester):
    tester.set_hyper_param(**SOURCES["yaml"])
    assert project.only_run().params == EXPECTED


@given(CONFIGS)
def test_a_config_is_stored_like_the_values_that_it_holds(value):
    assert params.to_json(params.as_dict(OmegaConf.create({"x": value}))) == params.to_json({"x": value})


def test_what_cannot_be_resolved_stays_as_typed_and_secrets_stay_out(project, monkeypatch):
    monkeypatch.setenv("FROM_THE_SHELL", PASSWORD)
    typed = {"missing": "???", "unknown": "${nowhere}", "one": "${other}", "other": "${one}"}
    config = OmegaConf.create(typed | {"rla": {"REMOTE_SETTING": {"password": "${oc.env:FROM_THE_SHELL}"}}})
    rla.start("task", config, config=config.rla).finish()
    assert project.only_run().params.items() >= typed.items()
    assert [name for name, data in files_under(project.root).items() if PASSWORD.encode() in data] == []


def test_a_run_resumes_although_hydra_gives_each_launch_its_own_directory(project, launch):
    project.write("settings.yaml", SETTINGS)
    write(project, APP.format("""with rla.start("task", config, resume="auto") as run:
            run.track()
            for step in run.steps(6, checkpoint_every=2):
                reach(step)
                run.log({"x": step})"""))  # fmt: skip
    launch("train.py", "hydra.run.dir=outputs/first", STOP="SIGKILL@3", status=KILLED)
    assert "after step 1" in (output := launch("train.py", "hydra.run.dir=outputs/second")) and not warnings_in(output)
    run = project.only_run()
    assert steps_in_every_view(run, "x") == list(range(6))
    assert run.params == {"seed": 1, "out": "${hydra:runtime.output_dir}/plots"}
    assert {"train.py", "settings.yaml"} <= files_under(run.code_dir).keys()
    assert not [name for name in files_under(run.code_dir) if "outputs" in name or "resume" in name]


def test_the_singleton_finds_its_files_from_where_the_command_was_typed(project, launch):
    project.write("settings.yaml", SETTINGS)
    project.write("private.yaml", "{LOG_USED: [csv], BACKUP_CONFIG: {backup_code_dir: [code]}}")
    project.write("code/model.py", "")
    write(project, APP.format("""rla.tester.configure("task", "private.yaml", data_root="runs", run_file="train.py")
        rla.tester.set_hyper_param(**config)
        rla.tester.log_files_gen()
        raise RuntimeError"""))  # fmt: skip
    assert not warnings_in(launch("train.py", "seed=2", status=1))
    run = project.only_run()
    assert (run.params["seed"], run.status) == (2, "failed")
    assert {"train.py", "code/model.py"} <= files_under(run.code_dir).keys()


def test_the_example_makes_a_run_of_each_job_of_a_multirun(project, launch):
    output = launch(REPOSITORY / "examples/hydra_app.py", "-m", "optimizer.lr=0.1,0.3", "hydra.job.chdir=true")
    runs = rla.runs(project.root)
    assert [run.params["label"] for run in runs] == ["lr-0.1", "lr-0.3"] and not warnings_in(output)
    for run in runs:
        line = f"{run.params['label']} ended at"
        assert (run.log_dir / "log.txt").read_text().count("ended at") == output.count(line) == 1
        assert line in (run.log_dir / "log.txt").read_text()
