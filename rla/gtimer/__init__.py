"""Stamps, with the API of the gtimer package: `import rla.gtimer as gt`. A stamp is the time since the previous one."""

from rla.gtimer.errors import (
    BackdateError,
    GTimerError,
    LoopError,
    PausedError,
    StartError,
    StoppedError,
    UniqueNameError,
)
from rla.gtimer.loops import timed_for, timed_loop
from rla.gtimer.reports import compare, report, write_structure
from rla.gtimer.saving import load_pkl, save_pkl
from rla.gtimer.stack import get_times, rename_root, reset_root, rgstr_stamps_root, set_save_itrs_root
from rla.gtimer.stamping import (
    blank_stamp,
    current_time,
    pause,
    reset,
    resume,
    set_def_keep_subdivisions,
    set_def_quick_print,
    set_def_save_itrs,
    set_def_unique,
    stamp,
    start,
    stop,
)
from rla.gtimer.subdivisions import attach_par_subdivision, attach_subdivision, end_subdivision, subdivide, wrap
from rla.gtimer.times import Stamps, Times

__all__ = [
    "BackdateError",
    "GTimerError",
    "LoopError",
    "PausedError",
    "Stamps",
    "StartError",
    "StoppedError",
    "Times",
    "UniqueNameError",
    "attach_par_subdivision",
    "attach_subdivision",
    "blank_stamp",
    "compare",
    "current_time",
    "end_subdivision",
    "get_times",
    "load_pkl",
    "pause",
    "rename_root",
    "report",
    "reset",
    "reset_root",
    "resume",
    "rgstr_stamps_root",
    "save_pkl",
    "set_def_keep_subdivisions",
    "set_def_quick_print",
    "set_def_save_itrs",
    "set_def_unique",
    "set_save_itrs_root",
    "stamp",
    "start",
    "stop",
    "subdivide",
    "timed_for",
    "timed_loop",
    "wrap",
    "write_structure",
]
