"""Helpers for the tests of chunked arrays."""

import contextlib
import json

import numpy as np
import pytest

import rla

MB = 1 << 20


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def start(root, **options):
    return rla.start("t", root=root, config={"LOG_USED": []}, **{"incremental": True} | options)


def packs_of(run):
    return {path.name: path.stat().st_size for path in run.checkpoint_dir.glob("chunks/*")}


def pack_bytes(run):
    return sum(packs_of(run).values())


def assert_no_spare_packs(run):
    receipts = [json.loads(path.read_bytes()) for path in run.checkpoint_dir.glob("*.rla.json")]
    assert packs_of(run).keys() == {name for receipt in receipts for name in receipt["packs"]}
    assert not list(run.checkpoint_dir.glob(".*"))


@contextlib.contextmanager
def resumed(root, saved, fresh, train=lambda: None, between=lambda: None, **options):
    """Saves the objects of `saved` in a run that fails, and gives the run that has restored those of `fresh`."""
    with pytest.raises(ZeroDivisionError), start(root) as run:
        run.track(**saved)
        train()
        run.checkpoint(wait=True)
        raise ZeroDivisionError
    between()
    with start(root, resume="auto", **options) as run:
        run.track(**fresh)
        yield run
