import json
import os

import pytest

from rla.capture.folders import Folders


@pytest.mark.parametrize(
    ("first", "second", "keys"),
    [
        (["runs/Hopper-v4__ppo__1__1798"], ["runs/Hopper-v4__ppo__1__1811"], ["a"]),
        (["runs/Jan02_03-55-06_alpha"], ["runs/Jan02_04-00-00_beta"], ["a"]),
        (["tb/PPO_1"], ["tb/PPO_2", "tb/PPO_3"], ["a", "PPO_3/a"]),
        (["logs/train", "logs/val"], ["logs/val", "logs/train"], ["val/a", "a"]),
        (["logs/train"], ["logs/val", "logs/train"], ["val/a", "a"]),
        (["0355/train", "0355/val"], ["0400/val", "0400/train"], ["val/a", "a"]),
        (["0355/train"], ["0400/train", "0400/val"], ["a", "val/a"]),
        (["train_0355", "val_0355"], ["val_0400", "train_0400"], ["val_0355/a", "a"]),
        (["0355/seed0", "0355/seed1"], ["0400/seed0", "0400/seed1", "0400/seed2"], ["a", "seed1/a", "seed2/a"]),
        (["seed0", "seed1"], ["seed1", "seed2"], ["seed1/a", "seed2/a"]),
        (["seed0"], ["seed0", "seed1"], ["a", "seed1/a"]),
    ],
)
def test_a_folder_of_the_next_attempt_goes_on_with_the_curve_of_the_one_it_replaces(tmp_path, first, second, keys):
    def keys_in(attempt, names):
        folders = Folders(tmp_path / "run" / "claims", attempt)
        return [folders.key_for("tensorboard", str(tmp_path / name), "a") for name in names]

    keys_in(1, first)
    assert keys_in(2, second) == keys
    # As a worker that comes to them in another order, and as a third attempt.
    assert keys_in(2, second[::-1]) == keys_in(3, second[::-1]) == keys[::-1]


def test_claims_that_name_no_attempt_are_from_an_earlier_one(tmp_path):
    claims = [["tensorboard", "a", os.path.join("0355", name)] for name in ("train", "val")]
    (tmp_path / "claims").write_text("".join(json.dumps(claim) + "\n" for claim in claims))
    folders = Folders(tmp_path / "claims", attempt=2)
    keys = [folders.key_for("tensorboard", str(tmp_path / "0400" / name), "a") for name in ("val", "train")]
    assert keys == ["val/a", "a"]
