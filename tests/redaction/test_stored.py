"""Plants made-up secrets, and searches what was stored."""

import json
import sys
from urllib.parse import quote

import rla
from rla.text.redaction import MASK
from tests.analysis.building import cli, logged
from tests.redaction.searching import leaks
from tests.support import edit_manifest, manifest
from tests.viewer.asking import Viewer

PLACES = """
    remote flag equals override url parameter nested number repr hidden key environment dotenv envrc json kaggle
    credentials source removed config shell requirements git_remote
"""
SECRETS = {place: f"madeUp{index}{place.replace('_', '')}Zq" for index, place in enumerate(PLACES.split())}
SECRETS["number"] = "4815162342"
REMOTE_PASSWORD = f'{SECRETS["remote"]} "/é'

SCRIPT = """
import argparse, json, urllib.parse
from omegaconf import OmegaConf
given = json.loads(open(os.environ["GIVEN"]).read())
OPENAI_API_KEY = "%(source)s"

class Shown:
    def __repr__(self):
        return f"Shown(api_key={self.value!r})"

class Hidden:
    size = 3

shown, hidden = Shown(), Hidden()
shown.value, hidden.access_token = given["repr"], given["hidden"]

parser = argparse.ArgumentParser()
for flag in ("--hf-token", "--comet-api-key", "--db", "override"):
    parser.add_argument(flag)
params = vars(parser.parse_args()) | {
    "wandb_api_key": given["parameter"],
    "config": OmegaConf.create({"db": {"password": given["nested"]}, "mail": {"password": int(given["number"])}}),
    "shown": shown,
    "hidden": hidden,
    "sizes": {f"redis://:{given['key']}@h": 1, given["password"]: 2},
    "max_tokens": 64,
    "pad_token": "<pad>",
}
with rla.start("task", params, config="rla_config.yaml", name_by=["hf_token", "db", "max_tokens"]) as run:
    password = given["password"]
    texts = [str(params), str(sys.argv), os.environ["HF_TOKEN"], json.dumps(password), urllib.parse.quote(password)]
    for text in texts:
        logger.info(text)
        run.log({"text": text, "y": 1.0})
    run.log({password: 1})
    raise ValueError(" ".join([given["parameter"], *texts]))
"""


def test_no_planted_secret_is_in_the_root_the_remote_or_a_report(project, tmp_path):
    remote = {"remote_data_root": str(tmp_path / "remote"), "file_transfer_protocol": "local"}
    remote["password"] = REMOTE_PASSWORD
    project.write("rla_config.yaml", json.dumps({"REMOTE_SETTING": remote}, ensure_ascii=False))
    given = project.write("../given.json", json.dumps(SECRETS | {"password": REMOTE_PASSWORD}))
    files = {
        ".env": "A=%(dotenv)s",
        ".envrc": "export B=%(envrc)s",
        "secrets.json": '{"a": "%(json)s"}',
        "kaggle.json": '{"username": "ada", "key": "%(kaggle)s"}',
        "conf/credentials.yaml": "a: %(credentials)s",
        "conf/base.yaml": "wandb:\n  key: %(config)s\nlr: 3",
        "job.sh": "export WANDB_API_KEY=%(shell)s",
        "requirements.txt": "lib @ git+https://ada:%(requirements)s@example.invalid/lib.git",
        "quoted.py": f'LINK = "{quote(REMOTE_PASSWORD).replace("%", "%%")}"',
    }
    for name in files:
        project.write(name, "")
    project.write("train.py", f'api_key = "{SECRETS["removed"]}"\n')
    project.commit_all()
    project.git("remote", "add", "origin", f"https://ada:{SECRETS['git_remote']}@example.invalid/r.git")
    for name, text in files.items():
        project.write(name, text % SECRETS + "\n")
    project.script(SCRIPT % SECRETS)
    arguments = "--hf-token %(flag)s --comet-api-key=%(equals)s --db postgres://u:%(url)s@h db.password=%(override)s"
    environment = {"GIVEN": str(given), "HF_TOKEN": SECRETS["environment"]}
    errors = project.run(*(arguments % SECRETS).split(), env=environment, status=1).stderr

    cli("push")
    cli("view", "--export", tmp_path / "report.html")
    cli("export", "-o", tmp_path / "rows.csv")
    cli("export", "--table", "-o", tmp_path / "table.csv")
    outputs = [tmp_path / name for name in ("remote", "report.html", "rows.csv", "table.csv")]
    assert leaks(SECRETS.values(), project.root, *outputs) == []

    # The search does reach into each of them.
    run = project.only_run()
    found = {name.rpartition("/")[2] or name for name, _ in leaks(["max_tokens"], project.root, *outputs)}
    assert {"run.json", "log.txt", "git.diff", "report.html/", "table.csv/", f"{run.log_dir.name}.pkl"} <= found
    assert any("tfevents" in name for name in found) and list((tmp_path / "remote").rglob("run.json"))
    assert (run.params["max_tokens"], run.params["pad_token"], run.params["hf_token"]) == (64, "<pad>", MASK)
    assert "ValueError: ********" in manifest(run)["traceback"]
    assert all(name in errors for name in ("secrets.json", "kaggle.json", "conf/credentials.yaml"))
    assert rla.tester.load_tester(run.record_date, "task", "runs").hyper_param["hidden"].size == 3


def test_secrets_in_other_encodings_and_long_lists_reach_neither_snapshot_nor_diff(project):
    keys = "hub:\n  api_keys:\n" + "".join(f"    - madeUp{number}listed\n" for number in range(8))
    project.write("keys.yaml", keys)
    project.script('rla.start("task", {}).finish()')
    project.commit_all()
    folder = project.write("keys.yaml", keys + "    - madeUp9added\n").parent
    (folder / "wide.yaml").write_text("lr: 1\nwandb_api_key: madeUp1wide\n", "utf-16")
    (folder / "cluster.yaml").write_text("REMOTE_SETTING:\n  password: madeUp2wide\n", "utf-16")
    project.run()
    run = project.only_run()
    assert leaks(["madeUp"], project.root) == [] and f"+    - {MASK}" in (run.log_dir / "git.diff").read_text()
    assert (run.code_dir / "wide.yaml").read_text("utf-16") == f"lr: 1\nwandb_api_key: {MASK}\n"
    assert not (run.code_dir / "cluster.yaml").exists()


def test_a_resume_tells_of_a_changed_value_that_may_be_a_setting(project):
    script = 'action_token = "%s"\napi_key = "%s"\n'
    script += 'rla.start("task", {}, resume="auto")\nos._exit(9)'
    told = []
    for values in [("x7Kq2mZp9", "madeUp1"), ("x7Kq2mZp9", "madeUp2"), ("x8Kq2mZp9", "madeUp2")]:
        project.script(script % values)
        told.append("the source changed" in project.run(status=9).stderr)
    assert told == [False, False, True]


def test_a_resume_with_a_new_key_restores_state_as_it_was(project):
    project.script("""
        tester.set_hyper_param(api_key=sys.argv[1], lr=0.1)
        tester.configure("task", None, data_root="runs")
        tester.log_files_gen(resume="auto")
        tester.new_saver(1)
        state = {"password": "guess123", "url": "db://u:p@h", "api_key": "madeUp1first"}
        if tester.resumed_from is not None:
            _, restored = tester.load_checkpoint()
            assert restored.pop("f")() == 1
            assert restored == state == tester.get_custom_data("state")
            assert tester.get_custom_data("secret") == "apple"
            assert tester.hyper_param["api_key"] == sys.argv[1]
        else:
            tester.add_custom_data("state", state, dtype=dict)
            tester.add_custom_data("secret", "apple", dtype=str)
            tester.save_checkpoint(state | {"f": lambda: 1})
            os._exit(9)
    """)
    project.run("madeUp1first", status=9)
    project.run("madeUp2second")
    run = project.only_run()
    assert (run.status, manifest(run)["attempt"], run.params["api_key"]) == ("finished", 2, MASK)


def test_a_run_stored_in_the_clear_is_masked_wherever_it_is_shown(project, tmp_path):
    key, flag = "madeUp1key", "madeUp2flag"
    project.write("a.py", "pwd = os.getcwd()\n")
    other, run = logged({0: {"y": 1}}, lr=1), logged({0: {"y": 1, "text": f"sent {key}"}}, lr=2)
    edit_manifest(
        run,
        params={"lr": 2, "wandb_api_key": key, "db": "postgres://u:madeUp3@h"},
        command=[sys.executable, "a.py", "--hf-token", flag],
        traceback=f"ValueError: {key}",
    )
    (run.log_dir / "log.txt").write_text(f"using {key} and {flag}\n")
    (run.code_dir / "kaggle.json").write_text('{"key": "madeUp4"}')
    (run.code_dir / "b.py").write_text('password = "madeUp5"\n')

    shown = Viewer().everything(other, run)
    assert "pwd = os.getcwd()" in shown and f"using {MASK} and {MASK}" in shown
    for command in (["ls"], ["show"], ["show", "--json"], ["tail"], ["diff", other.record_date]):
        shown += cli(*command).output
    for options in ([], ["--table"]):
        cli("export", *options, "-o", tmp_path / "out.csv")
        shown += (tmp_path / "out.csv").read_text()
    assert [line for line in shown.splitlines() if "madeUp" in line] == []
