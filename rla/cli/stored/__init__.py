"""The commands that work on stored runs. They import numpy, pandas and matplotlib only when they need them."""

from __future__ import annotations

from rla.cli.stored.handover import export, tensorboard
from rla.cli.stored.inspection import diff, show, tail
from rla.cli.stored.labelling import note, tag
from rla.cli.stored.listing import du, ls
from rla.cli.stored.repairing import repair
from rla.cli.stored.results import compare, plot
from rla.cli.stored.tidying import archive, mv, restore, rm, trash

COMMANDS = [
    ls,
    show,
    tail,
    diff,
    plot,
    compare,
    export,
    tensorboard,
    tag,
    note,
    du,
    archive,
    mv,
    rm,
    restore,
    trash,
    repair,
]
