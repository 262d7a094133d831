"""Reading numbers back from a figure."""

import numpy as np
import pytest
from matplotlib import pyplot


@pytest.fixture(autouse=True)
def windowless():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def legend(figure):
    return [text.get_text() for text in (figure.legends or [figure.axes[0].get_legend()])[0].get_texts()]


def lines(figure, panel=0):
    return [list(line.get_ydata()) for line in figure.axes[panel].lines]


def bands(figure):
    """For each band, shape (2, points): its lower and its upper edge."""
    found = []
    for band in figure.axes[0].collections:
        xs, ys = np.concatenate([path.vertices for path in band.get_paths()]).T
        found.append(np.array([(ys[xs == x].min(), ys[xs == x].max()) for x in np.unique(xs)]).T)
    return found
