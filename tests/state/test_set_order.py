"""A restored set yields and pops its items in the same order, now and after further changes."""

import random

from hypothesis import given
from hypothesis import strategies as st

from rla.state.snapshot import Snapshot
from rla.state.tracker import Tracker


def change(items, draws, count):
    """Returns all that the order has shown."""
    shown = []
    for _ in range(count):
        choice, number = draws.random(), draws.randrange(-5, 300)
        if choice < 0.5:
            items.add(draws.choice([number, number * 64, (number, 1), number / 4]))
        elif choice < 0.55:
            items.update(set(range(number, number + draws.randrange(40))))
        elif choice < 0.57:
            items.difference_update(range(number))
        elif choice < 0.8 and items:
            items.remove(draws.choice(list(items)))
        elif items:
            shown.append(items.pop())
    return shown, list(items)


@given(seed=st.integers(0, 2**32), first=st.integers(0, 20), count=st.integers(0, 400), is_named=st.booleans())
def test_a_set_keeps_its_order(seed, first, count, is_named):
    def set_up():
        holder, tracker = [set(range(first))] if is_named else [], Tracker()
        tracker.add({"holder": holder})
        return holder, tracker

    saved, tracker = set_up()
    saved += [] if is_named else [set()]
    change(saved[0], random.Random(seed), count)
    snapshot = Snapshot.from_bytes(tracker.capture().to_bytes())
    resumed, tracker = set_up()
    assert tracker.restore(snapshot, "saved") == []
    assert list(resumed[0]) == list(saved[0])
    assert change(resumed[0], random.Random(0), 200) == change(saved[0], random.Random(0), 200)
