"""Runs a script that knows nothing of rla under `rla run`."""

import sys

#: For the real wandb: no network, and no reports to its makers.
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_BASE_URL": "http://127.0.0.1:9"}
#: TensorBoard's writer, as torch and skrl use it, without the seconds that importing torch takes.
WRITER = """
import sys
sys.modules["tensorflow"] = None
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

class Writer(EventFileWriter):
    def add_scalar(self, tag, value, step):
        self.add_event(Event(step=step, summary={"value": [{"tag": tag, "simple_value": value}]}))
"""


def words(*arguments, options=(), program=(sys.executable, "train.py")):
    return ["rla", "run", *options, "--", *program, *arguments]


def captured(project, *arguments, options=(), program=(sys.executable, "train.py"), **how):
    return project.run(*words(*arguments, options=options, program=program), program="-m", **how)


def curves(run):
    frame = run.metrics().drop(columns="timestamp").set_index("time-step")
    return {key: list(frame[key].dropna().items()) for key in frame}
