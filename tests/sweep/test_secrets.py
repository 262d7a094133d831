import hashlib
import json
import sys

import rla
from rla.sweep import source
from rla.text import redaction
from rla.text.redaction import MASK
from tests.analysis.building import cli
from tests.redaction.searching import leaks

SCRIPT = """
import argparse
API_KEY = "madeUp0source"
parser = argparse.ArgumentParser()
for flag in ("--hf-token", "--db", "--lr"):
    parser.add_argument(flag)
args = parser.parse_args()
print("signing in with", args.hf_token, API_KEY, open("kaggle.json").read())
with open(os.environ["SEEN"], "a") as seen:
    print(args.hf_token, args.db, API_KEY, file=seen)
with rla.start("task", args, config={"LOG_USED": ["csv"], "SYSTEM_METRICS": False}) as run:
    run.log({"y": len(API_KEY)})
    assert not args.hf_token.endswith("expired")
"""


def anew(*words, status=0):
    """In this process, which first forgets what a new one would not know."""
    redaction._known, redaction._pattern, redaction._indistinct = set(), None, set()
    source._warn_once._reported.clear()
    return cli(*words, status=status)


def sweep(*options, command, status=0):
    return anew("sweep", "--name", "s", *options, "--", sys.executable, *command, status=status).output


def statuses():
    return json.loads(anew("sweep", "status", "s", "--json").stdout)["trials"]


def prepare(project, monkeypatch):
    monkeypatch.setenv("SEEN", str(seen := project.write("../seen", "")))
    project.write("kaggle.json", '{"api_key": "madeUp9kaggle"}')
    project.script(SCRIPT)
    return lambda: seen.read_text().splitlines()


def test_a_sweep_passes_secrets_on_stores_none_and_goes_on_with_new_ones(project, monkeypatch):
    seen = prepare(project, monkeypatch)
    grid = ["--grid", "db=pg://u:madeUp3a@h,pg://u:madeUp3b@h"]
    shown = sweep(*grid, command=["train.py", "--hf-token", "madeUp1expired"], status=1)
    project.script(SCRIPT.replace("0source", "0replaced"))
    shown += sweep(*grid, "--dry-run", command=["train.py", "--hf-token", "madeUp2new"])
    shown += sweep(*grid, command=["train.py", "--hf-token", "madeUp2new"])
    assert seen() == [
        f"{token} pg://u:madeUp3{which}@h madeUp0{source}"
        for token, source in (("madeUp1expired", "source"), ("madeUp2new", "replaced"))
        for which in "ab"
    ]
    assert [(trial["status"], trial["attempts"]) for trial in statuses()] == [("finished", 2)] * 2
    assert leaks(["madeUp"], project.root) == [] and "madeUp" not in shown
    assert leaks([f"signing in with {MASK} {MASK}"], project.root)


def test_a_sweep_recorded_with_its_secrets_keeps_its_trials(project, monkeypatch):
    seen, command = prepare(project, monkeypatch), ["train.py", "--hf-token", "madeUp2new"]
    sweep("--grid", "lr=1", command=command)
    (folder,) = project.root.glob("sweeps/s/trials/*")
    old_id = hashlib.sha256(json.dumps([command, ["--lr", "1"]]).encode()).hexdigest()[:12]
    for file in project.root.glob("sweeps/s/launches/*"):
        file.write_text(file.read_text().replace(MASK, "madeUp2new").replace(folder.name, old_id))
    folder.rename(folder.with_name(old_id))
    for _ in range(2):
        assert "0 to run" in sweep("--grid", "lr=1", command=command)
    assert len(seen()) == 1 and [trial["trial"] for trial in statuses()] == [old_id]


def test_a_rerun_asks_for_the_commands_secrets_and_finds_those_of_the_source(project, monkeypatch, capfd):
    seen = prepare(project, monkeypatch)
    project.run("--hf-token", "madeUp2new", "--db=pg://u:madeUp3a@h")
    original = project.only_run().record_date
    assert "-- --hf-token <secret> --db=pg://u:<secret>@h" in anew("rerun", original, status=1).stderr
    project.script(SCRIPT.replace("len(API_KEY)", "0"))
    arguments = ["--", "--db", "pg://u:madeUp3a@h", "--hf-token=madeUp2new"]
    assert "match exactly" in anew("rerun", original, *arguments).stdout
    assert seen() == ["madeUp2new pg://u:madeUp3a@h madeUp0source"] * 2
    project.write("train.py", "")
    assert "put that line back" in anew("rerun", original, *arguments, status=1).stderr
    assert len(rla.runs(project.root)) == 3 and leaks(["madeUp"], project.root) == []


def test_a_masked_value_that_may_be_a_setting_does_not_change_in_silence(project):
    script = """
        action_token = "%s"
        API_KEY = "%s"
        print("********")
        print("training")
        rla.start("task", {}, config={"SYSTEM_METRICS": False}).log({"y": len(API_KEY)})
    """
    warning = "a value in train.py was masked, as it may be a secret, and has changed"
    project.script(script % ("x7Kq2mZp9", "madeUp1first"))
    assert "warning" not in sweep("--seeds", 1, command=["train.py"])
    first = project.only_run()
    assert first.summary["y"]["last"] == len("madeUp1first")
    project.script(script % ("x7Kq2mZp9", "madeUp2other"))
    assert "warning" not in anew("rerun", first.record_date).stderr
    project.script(script % ("x8Kq2mZp9", "madeUp2other"))
    assert warning in anew("rerun", first.record_date).stderr
    assert sweep("--seeds", 2, command=["train.py"]).count(warning) == 1
    assert leaks(["madeUp", "Kq2m"], project.root) == []


def test_a_secret_in_a_slurm_option_is_refused(project, monkeypatch):
    prepare(project, monkeypatch)
    options = ["--backend", "slurm", "--option", "export=ALL,WANDB_API_KEY=madeUp4"]
    assert "Export the variable" in cli("sweep", "--seeds", 1, *options, sys.executable, "train.py", status=1).stderr
    assert not project.root.exists()
