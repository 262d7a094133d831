"""Throughput reports, in the manner of milabench."""

from rla.benchmark.chrono import MultiStageChrono, Stage
from rla.benchmark.experiment import Experiment
from rla.benchmark.reports import make_report

__all__ = ["Experiment", "MultiStageChrono", "Stage", "make_report"]
