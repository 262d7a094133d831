import shutil
import sys

import rla
from tests.analysis.building import cli
from tests.support import PASSWORD, files_under, history

SCRIPT = """
    import random
    from model import SCALE
    random.seed(int(sys.argv[1]))
    with rla.start("demo", {"seed": sys.argv[1]}, config="rla_config.yaml", resume="auto") as run:
        for step in run.steps(20):
            offset = float(open("data/offset.txt").read())
            run.log({"x": SCALE * random.random(), "offset": offset, "nan": float("nan")})
            run.log({"time_used/step": time.time()})
"""


def make_run(project):
    project.write("rla_config.yaml", f"LOG_USED: csv\nSYSTEM_METRICS: false\nREMOTE_SETTING:\n  password: {PASSWORD}\n")
    project.write("model.py", "SCALE = 2")
    project.write("data/offset.txt", "1")
    project.script(SCRIPT).run(7, program=project.folder / "train.py")
    return project.only_run()


def test_a_rerun_matches_after_the_source_was_edited_and_reports_what_differs(project, sweeps):
    original = make_run(project)
    before = files_under(original.log_dir)
    project.write("model.py", "SCALE = 3")
    (project.folder / "train.py").unlink()
    output = cli("rerun", original.record_date).output
    assert "match exactly: 60 values of 3 metrics" in output and "warning" not in output
    new = rla.runs(project.root)[-1]
    assert new.rerun_of == {"task": "demo", "record_date": original.record_date} and new.status == "finished"
    assert history(new)["x"].equals(history(original)["x"]) and files_under(original.log_dir) == before
    assert files_under(new.code_dir) == files_under(original.code_dir)

    project.write("data/offset.txt", "5")
    project.write("../site/newer-1.0.dist-info/METADATA", "")
    record = original.log_dir / "run.json"
    record.write_text(record.read_text().replace('"packages": {', '"packages": {"newer": "0.9", "gone": "2",'))
    output = sweeps.rla("rerun", original.record_date, status=1, env={"PYTHONPATH": str(project.folder / "../site")})
    assert "offset: at step 0, 1.0 is now 5.0" in output and "newer 0.9 -> 1.0, gone 2 -> missing" in output


def test_a_project_that_has_moved_is_rerun_where_it_now_is(project, monkeypatch):
    make_run(project)
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    monkeypatch.chdir(project.folder)
    assert "match exactly" in cli("rerun", "latest").output


def test_a_trial_is_rerun_with_its_whole_command_and_stays_out_of_the_sweep(project):
    project.script("""
        params = {"lr": float(sys.argv[2]), "seed": int(sys.argv[4])}
        rla.start("demo", params, root="elsewhere", config={"LOG_USED": [], "SYSTEM_METRICS": False}).log(params)
    """)
    project.write("job.sh", f'exec "{sys.executable}" train.py --lr 0.5 "$@"')
    cli("sweep", "--seeds", "3,", "--", "sh", "job.sh", status=1)
    cli("sweep", "--trial", "seed=3", "--", "sh", "job.sh")
    project.script("raise SystemExit(1)")
    assert "match exactly" in cli("rerun", "latest").output
    assert [(run.sweep, run.params) for run in rla.runs(project.root)] == [
        ("job", {"lr": 0.5, "seed": 3}),
        (None, {"lr": 0.5, "seed": 3}),
    ]
    shutil.rmtree(project.root / "code")
    assert "rla pull --kinds code" in cli("rerun", "latest", status=1).output
