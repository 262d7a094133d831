"""Views that were cut back equal rebuilt ones, whatever was logged and wherever the process was killed."""

import json
import shutil

import pytest

import rla
from tests.metrics.cutting import assert_summary_equals_a_rebuild, assert_table_equals_a_rebuild
from tests.support import REPOSITORY


def cases_met(project, call):
    project.script(f"import json\nfrom tests.metrics import cutting\nprint(json.dumps(cutting.{call}))")
    return json.loads(project.run(env={"PYTHONPATH": str(REPOSITORY)}).stdout.splitlines()[-1])


@pytest.mark.quick
def test_random_runs_with_kills_and_harm_between_their_resumes(project):
    assert cases_met(project, "random_runs(range(8))").keys() == {"as left", "harmed", "older checkpoint"}


@pytest.mark.parametrize(("copied_bytes", "operation"), [(0, "os.link"), (1 << 20, "os.rename")])
def test_a_kill_at_each_file_operation_of_a_cut(project, copied_bytes, operation):
    assert cases_met(project, f"kills_within_a_cut({copied_bytes})").keys() >= {"open", "os.truncate", operation}


@pytest.mark.parametrize(("stored", "arguments"), [("format_1", ["--seed", 1]), ("format_2", ["root"])])
def test_a_checkpoint_without_a_bookmark_has_its_views_rebuilt(project, stored, arguments):
    shutil.copytree(REPOSITORY / "tests" / stored, project.folder, dirs_exist_ok=True)
    (killed,) = [run.record_date for run in rla.runs("root") if run.status == "crashed"]
    project.run(*arguments)
    (run,) = [run for run in rla.runs("root") if run.record_date == killed]
    assert run.status == "finished"
    assert_table_equals_a_rebuild(run, "progress.csv")
    assert_summary_equals_a_rebuild(run)
