"""True and False reach the real parsers, whichever spelling those want."""

import argparse
import dataclasses
import json
import sys

import absl.flags
import click
import pytest
import tyro
from absl.flags import argparse_flags

import rla
from rla.config import load_config
from rla.store.manifest import without
from rla.sweep import launcher, switches
from rla.sweep.resume import with_trials_switches
from rla.sweep.settings import Settings
from rla.sweep.space import trials_of
from rla.sweep.switches import parsers
from rla.sweep.values import arguments
from tests.analysis.building import cli


@pytest.fixture
def given(monkeypatch):
    """Makes this process a trial with these values."""
    patched = [(tyro, "cli"), (click.Command, "parse_args"), (absl.flags.FlagValues, "__call__")]
    patched += [(argparse.ArgumentParser, name) for name in ("parse_known_args", "parse_known_intermixed_args")]
    originals = [getattr(owner, name) for owner, name in patched]

    def begin(cell, before=()):
        for (owner, name), original in zip(patched, originals, strict=True):
            monkeypatch.setattr(owner, name, original)
        monkeypatch.setattr(sys, "argv", ["train.py", *before, *arguments(cell, "flags")])
        monkeypatch.setenv(switches.VARIABLE, switches.with_switches({}, cell)[switches.VARIABLE])
        parsers.begin()

    return begin


def with_argparse(*flags, method="parse_args", **options):
    def parse():
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr")
        parser.add_argument("--other", action="store_true")
        parser.add_argument(*flags, **options)
        parsed = getattr(parser, method)()
        return vars(parsed[0] if isinstance(parsed, tuple) else parsed)

    return parse


def with_tyro(default, kind=bool, **options):
    fields = [("lr", str, ""), ("other", bool, False), ("anneal_lr", kind, default)]
    return lambda: vars(tyro.cli(dataclasses.make_dataclass("Args", fields), **options))


def with_click(*flags, **options):
    parameters = [click.Option(["--lr"]), click.Option(["--other"], is_flag=True), click.Option(flags, **options)]
    return lambda: click.Command("train", params=parameters, callback=dict).main(standalone_mode=False)


def with_absl(default, through_argparse=False):
    def parse():
        known = absl.flags.FlagValues()
        absl.flags.DEFINE_string("lr", "", "", flag_values=known)
        absl.flags.DEFINE_boolean("other", False, "", flag_values=known)
        absl.flags.DEFINE_boolean("anneal_lr", default, "", flag_values=known)
        if through_argparse:
            argparse_flags.ArgumentParser(inherited_absl_flags=known).parse_args()
        else:
            assert known(sys.argv) == ["train.py"]
        return known.flag_values_dict()

    return parse


def strtobool(text):
    return {"true": True, "yes": True, "false": False, "no": False}[text.lower()]


PARSERS = {
    "store_true": with_argparse("--anneal_lr", action="store_true"),
    "store_true, on by default": with_argparse("--anneal-lr", action="store_true", default=True),
    "store_false": with_argparse("--anneal_lr", action="store_false"),
    "only a negation": with_argparse("--no-anneal", dest="anneal_lr", action="store_false"),
    "known arguments": with_argparse("--anneal_lr", action="store_true", method="parse_known_args"),
    "intermixed": with_argparse("--anneal_lr", action="store_true", method="parse_intermixed_args"),
    "BooleanOptionalAction": with_argparse("--anneal-lr", action=argparse.BooleanOptionalAction),
    "strtobool": with_argparse("--anneal-lr", type=strtobool, default=True, nargs="?", const=True),
    "type=bool": with_argparse("--anneal_lr", type=bool, default=True),
    "tyro, on": with_tyro(True),
    "tyro, off": with_tyro(False, use_underscores=True),
    "tyro, optional": with_tyro(None, bool | None),
    "tyro, no switches": with_tyro(True, config=[tyro.conf.FlagConversionOff]),
    "tyro, no pairs": with_tyro(True, config=[tyro.conf.FlagCreatePairsOff]),
    "click": with_click("--anneal-lr", is_flag=True),
    "click, on by default": with_click("--anneal-lr", is_flag=True, default=True),
    "click, a pair": with_click("--anneal-lr/--constant-lr", default=True),
    "click, a value": with_click("--anneal_lr", type=bool, default=True),
    "absl, on": with_absl(True),
    "absl, off": with_absl(False),
    "absl in argparse": with_absl(True, through_argparse=True),
}


@pytest.mark.parametrize("name", PARSERS)
def test_both_values_arrive_and_text_stays_text(given, name):
    for anneal, other in [("True", "False"), ("False", "True"), ("false", "no")]:
        given({"anneal_lr": anneal, "lr": "off", "other": other})
        parsed = PARSERS[name]()
        assert (parsed["anneal_lr"], parsed["other"], parsed["lr"]) == (strtobool(anneal), strtobool(other), "off")


@pytest.mark.parametrize("value", [True, False])
def test_a_negative_name_says_whether_its_switch_is_given(given, value):
    given({"no-cuda": str(value)})
    assert with_argparse("--no-cuda", dest="cuda", action="store_false")()["cuda"] is not value
    assert with_argparse("--cuda", action=argparse.BooleanOptionalAction)()["cuda"] is not value
    assert with_argparse("--no-cuda", action="store_true")()["no_cuda"] is value


def test_a_trials_value_wins_over_the_commands_switch(given):
    given({"anneal_lr": "False"}, before=["--anneal_lr"])
    assert PARSERS["store_true"]()["anneal_lr"] is False


@dataclasses.dataclass
class Environment:
    render: bool = True


@dataclasses.dataclass
class Train:
    env: Environment


@dataclasses.dataclass
class Test:
    __test__ = False
    episodes: int = 1


def test_subcommands_get_their_switches_and_a_launcher_passes_them_on(given):
    given({"env.render": "False"}, before=["train"])
    assert tyro.cli(Train | Test) == Train(Environment(render=False))

    given({"debug": "True"}, before=["train"])
    parser = argparse.ArgumentParser()
    parser.add_subparsers().add_parser("train").add_argument("--debug", action="store_true")
    assert parser.parse_args().debug is True
    launcher = argparse.ArgumentParser()
    launcher.add_argument("--debug", action="store_true")
    launcher.add_argument("script")
    launcher.add_argument("rest", nargs=argparse.REMAINDER)
    assert vars(launcher.parse_args()) == {"debug": False, "script": "train", "rest": ["--debug", "True"]}


@pytest.mark.parametrize("parse", [PARSERS["store_true"], PARSERS["tyro, on"]])
def test_a_name_that_the_script_lacks_fails_also_for_false(given, parse):
    given({"misspelt": "False"})
    with pytest.raises(SystemExit):
        parse()


def test_other_trials_get_nothing_added():
    assert switches.with_switches({"A": "b"}, {"lr": "1", "hidden": ["True"], "gamma": None}) == {"A": "b"}


SCRIPT = """
    import argparse
    assert sys.own_sitecustomize and not any("startup" in entry for entry in sys.path)
    parser = argparse.ArgumentParser()
    parser.add_argument("--anneal-lr", action="store_true")
    parser.add_argument("--clip", type=bool, default=True)
    args = parser.parse_args()
    import wandb
    wandb.init(config=args)
    wandb.log({"sum": args.anneal_lr + 2 * args.clip})
"""


def test_a_sweep_and_a_rerun_give_both_values_to_a_script_behind_a_shell(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(project.folder.parent / "site"))
    project.write("../site/sitecustomize.py", "import sys; sys.own_sitecustomize = True")
    project.write("rla_config.yaml", "LOG_USED: []\nSYSTEM_METRICS: false")
    project.write("job.sh", f'"{sys.executable}" train.py "$@"')
    project.script(SCRIPT)
    cli("sweep", "--capture", "--grid", "anneal_lr=True,False", "--grid", "clip=False", "--", "sh", "job.sh")
    assert [run.params for run in rla.runs(project.root)] == [
        {"anneal_lr": anneal, "clip": False} for anneal in (True, False)
    ]
    assert "match exactly" in cli("rerun", "latest").stdout


def test_a_sweep_of_an_earlier_version_goes_on_as_it_began(project):
    project.write("job.sh", f'echo "names: ${switches.VARIABLE}"; exit 1')
    settings = Settings("job", ["sh", "job.sh"], grid={"clip": ["False"]})
    launcher.prepare(settings, load_config(None), trials_of(settings), new_source=False)
    record = project.root / "sweeps/job/sources/1/source.json"
    record.write_text(json.dumps(without(json.loads(record.read_text()), ["respells_switches"])))
    for options in ([], ["--new-source"]):
        cli("sweep", "--grid", "clip=False", *options, "--", "sh", "job.sh", status=1)
    outputs = sorted(project.root.glob("sweeps/job/trials/*/*/output.log"))
    assert [file.read_text() for file in outputs] == ["names: \n", 'names: ["clip"]\n']


@pytest.mark.parametrize(("typed", "recorded"), [("True", True), ("False", False), ("False", True)])
def test_a_run_that_took_false_for_true_is_repeated_as_it_was(typed, recorded):
    command = ["python", "train.py", "--clip", typed]
    environment = with_trials_switches({}, {"launch": {"command": command}, "params": {"clip": recorded}})
    assert json.loads(environment.get(switches.VARIABLE, "[]")) == ([] if typed == "False" and recorded else ["clip"])
    assert with_trials_switches({}, {"command": command, "params": {"clip": recorded}}) == {}
