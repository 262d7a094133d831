"""What the way in which a parameter and its values are spelled says of it: seed, name, place or environment."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any


class Role(enum.Enum):
    SETTING = enum.auto()
    #: When, on what or as which process a run ran.
    IDENTIFIER = enum.auto()
    #: Where it wrote or computed.
    PLACE = enum.auto()
    RUN_NAME = enum.auto()
    #: Of the experiment.
    NAME = enum.auto()
    #: `ckpt_path` may be read or written, and `start_time` may be the run's or the simulation's.
    UNCLEAR = enum.auto()


# These are matched against `words(key)`, such as "agent.random_seed".
_SEED = re.compile(
    r"(.*[._])?seed(_(\d+|id|idx|index|no|num|number|val|value|offset|base|start|env|torch|numpy|np|train|eval|test))?"
    r"|(.*\.)?(seeds|seeds?\.(env|torch|numpy|np|python|train|eval|test)|random_state|rng|rng_key|prng_key)"
)
_COUNTER = re.compile(r"(trial|run|rep|replica|replicate|repetition)(_(id|idx|index|no|num|number))?|repeat_(id|idx)")
_COUNT = re.compile(r"(.*[._])?(n|nb|num|number|max|min|total|per)_[^.]*")
_INPUT = re.compile(r"(.*[._])?(load(ed)?|pretrain(ed)?|init|resume|restore|expert|teacher|data|source|from)[._].*")
_ROLES = {
    Role.IDENTIFIER: re.compile(
        r"(.*[._])?(uuid|pid|port|timestamp|time_stamp|hostname|(job|wandb|process|gpu|device|cuda)_(id|idx))"
        r"|(.*\.)?(gpu|cuda)|slurm[._].*"
    ),
    Role.PLACE: re.compile(
        r"(.*[._])?(out|output|log|logs|logging|save|run|work|exp|experiment|results?|checkpoints|tb|tensorboard"
        r"|video|tmp|cache|wandb)[._]?(dir|directory|path|folder|root|file)"
        r"|(.*\.)?(out|output|tensorboard_log|cwd|device|dir|(ckpt|checkpoint)_?(dir|folder))"
    ),
    Role.RUN_NAME: re.compile(r"(.*[._])?(run|wandb|job|trial|log|save)[._]?(name|tag|label|id)|id"),
    Role.NAME: re.compile(r"(.*[._])?(exp|experiment)[._]?(name|tag|label|id)|name|tag"),
    Role.UNCLEAR: re.compile(
        r"(.*\.)?((ckpt|checkpoint|model|root|base)_?(dir|path|file)|time|date|datetime|now|host|node|gpus"
        r"|(start|launch|run|created|started)_(time|date|at))|" + _COUNTER.pattern
    ),
}
_ENVIRONMENT = re.compile(
    r"(.*\.)?((gym_)?env|environment|gym|task|game|rom|domain|dataset|scenario|map|level|suite|benchmark|problem)"
    r"([._]?(id|name))?"
)
_METHOD = re.compile(r"(.*\.)?(algo?|algorithm|method|agent)([._]?(name|type|id))?")

# And these against values.
_VERSIONED = re.compile(r"[\w/:.-]+-v\d+")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DAY = r"(?:0[1-9]|1[0-2])[-_./]?(?:0[1-9]|[12]\d|3[01])"
_CLOCK = r"(?:[01]\d|2[0-3])[-_:.h]?[0-5]\d(?:[-_:.m]?[0-5]\ds?(?:[-_.]\d{6}|\.\d{3})?)?"
_STAMP = re.compile(
    rf"(?<!\d)(?<!\d\.)(?:20\d\d[-_./]?{_DAY}(?:[-_T /.@]{{0,2}}{_CLOCK}Z?)?"
    rf"|(?:\d\d[-_.]?)?{_DAY}[-_T](?:[01]\d|2[0-3])(?:[-_:.]?[0-5]\d){{2}}"
    rf"|\d\d[-_.]\d\d[-_.]20\d\d(?:[-_T ]{_CLOCK})?"
    rf"|{_MONTH}[-_ ]?\d\d?[-_ ]{_CLOCK}"
    r"|(?:[01]\d|2[0-3])[-:][0-5]\d[-:][0-5]\d"
    r"|1[3-9]\d{8}(?:\.\d+|\d{3}|\d{9})?)(?!\d)"  # seconds since 1970
    r"|(?<=cuda):\d+|(?<![A-Za-z])(?:run|trial|rep|job)[-_]?\d+(?![A-Za-z\d.])"
)
#: A UUID, a hash, or a name that W&B made up. `b1024e10` and `ppo-clip-2` look the same, but runs share those.
_RANDOM = re.compile(
    r"(?<![0-9A-Za-z.])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,64})(?![0-9A-Za-z])"
    r"|^[a-z]{3,}-[a-z]{3,}-\d+$"
)
_SPELLED_SEED = re.compile(r"(?i)(?<![a-z])seed[-_= ]?(\d+)")
_DIGITS = re.compile(r"\d+")
#: Longer text is no name.
_MAX_LENGTH = 1000


@functools.lru_cache(maxsize=4096)
def words(key: str) -> str:
    """In lower case, with underscores between the words of each dotted part."""
    return re.sub(r"(?<=[a-z])(?=[A-Z\d])|[- ]", "_", key[-200:]).replace("/", ".").lower()


def is_seed_name(key: str) -> bool:
    """`env_seed` is, and `num_seed_steps` is not."""
    return bool(_SEED.fullmatch(words(key))) and not _COUNT.fullmatch(words(key))


def is_counter_name(key: str) -> bool:
    """It numbers the repetitions of an experiment."""
    return bool(_COUNTER.fullmatch(words(key)))


def are_seeds(values: Sequence[Any]) -> bool:
    """`fix_seed=True` is a setting, and so is `run="PPO"`."""
    return all(
        value is None or type(value) in (int, float, list) or (isinstance(value, str) and value.lstrip("-").isdigit())
        for value in values
    )


def role_of(key: str) -> Role:
    """What a run loads is a setting, however the rest of the key is spelled."""
    if _INPUT.fullmatch(words(key)):
        return Role.SETTING
    return next((role for role, pattern in _ROLES.items() if pattern.fullmatch(words(key))), Role.SETTING)


def is_method(key: str) -> bool:
    return bool(_METHOD.fullmatch(words(key)))


def is_environment(key: str, values: Sequence[Any]) -> bool:
    given = [value for value in values if value is not None]
    if not given or not all(isinstance(value, str) for value in given):
        return False
    if _ENVIRONMENT.fullmatch(words(key)):
        return True
    return role_of(key) is Role.SETTING and not is_method(key) and are_gym_ids(given)


def are_gym_ids(texts: Sequence[str]) -> bool:
    """Such as Hopper-v4 and Ant-v4. `loss-v1` and `loss-v2` may be versions of anything."""
    distinct = set(texts)
    if not all(len(text) < _MAX_LENGTH and _VERSIONED.fullmatch(text) for text in distinct):
        return False
    return len({text.rpartition("-")[0] for text in distinct}) > 1


def spelled_seed(value: Any) -> int | None:
    match = _SPELLED_SEED.search(value) if _is_text(value) else None
    return int(match[1]) if match else None


def stems(values: Sequence[Any], seeds: Iterable[Sequence[Any]], environments: Iterable[Sequence[Any]]) -> list[Any]:
    """Each text without its times, hashes, seed and environment: `ppo` for `Ant-v4_ppo_seed3_20260101-120000`.

    `seeds` and `environments` are columns like `values`.
    """
    texts = {index: value for index, value in enumerate(values) if _is_text(value)}
    for column in environments:
        if all(column[index] and column[index] in text for index, text in texts.items()):
            texts = {index: text.replace(column[index], "\0") for index, text in texts.items()}
    texts = _without_random(texts)
    texts = {index: _SPELLED_SEED.sub("\0", _STAMP.sub("\0", text)) for index, text in texts.items()}
    for column in seeds:
        texts = _without_seed(texts, column)
    return [_closed_up(texts[index]) if index in texts else value for index, value in enumerate(values)]


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) < _MAX_LENGTH


def _without_random(texts: dict[int, str]) -> dict[int, str]:
    """Only if no two runs have the same, and most are no plain numbers."""
    found = [tuple(parts) for parts in map(_RANDOM.findall, texts.values()) if parts]
    numbers = sum("".join(parts).isdigit() for parts in found)
    if len(set(found)) < len(found) or 2 * numbers >= len(found):
        return texts
    return {index: _RANDOM.sub("\0", text) for index, text in texts.items()}


def _without_seed(texts: dict[int, str], seeds: Sequence[Any]) -> dict[int, str]:
    """Only if every text holds its run's seed, or Hopper-v3 would lose its 3 in one run of five."""
    if len({str(seeds[index]) for index in texts}) < 2:
        return texts
    numbers = {index: list(_DIGITS.finditer(text)) for index, text in texts.items()}
    # Each place counts from both ends, since what stands on the other side may hold numbers too.
    places = {
        index: {
            place
            for position, number in enumerate(found)
            for place in (position, position - len(found))
            if str(int(number[0])) == str(seeds[index])
        }
        for index, found in numbers.items()
    }
    if not all(places.values()):
        return texts
    shared = set.intersection(*places.values())
    cuts = {index: numbers[index][max(shared or places[index])] for index in texts}
    return {index: f"{text[: cuts[index].start()]}\0{text[cuts[index].end() :]}" for index, text in texts.items()}


def _closed_up(text: str) -> str:
    if "\0" not in text:
        return text
    pieces = (piece.strip("-_./ ") for piece in text.split("\0"))
    return "_".join(filter(None, pieces))
