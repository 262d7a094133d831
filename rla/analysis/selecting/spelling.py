"""What the way in which a parameter and its values are spelled says of it: seed, name, place or environment."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

# All but the last three are matched against `words(key)`, such as "agent.random_seed".
_SEED = re.compile(
    r"(.*[._])?seed(_(\d+|id|idx|index|no|num|number|val|value|offset|base|start|env|torch|numpy|np|train|eval|test))?"
    r"|(.*\.)?(seeds|seeds?\.(env|torch|numpy|np|python|train|eval|test)|random_state|rng|rng_key|prng_key)"
    r"|(trial|run|rep|replica|replicate|repetition)(_(id|idx|index|no|num|number))?|repeat_(id|idx|index)"
)
_COUNT = re.compile(r"(.*[._])?(n|nb|num|number|max|min|total|per)_[^.]*")
_IDENTIFIER = re.compile(
    r"(.*[._])?(uuid|pid|port|timestamp|time_stamp|datetime|hostname|(job|run|wandb|process|gpu|device|cuda)_(id|idx))"
    r"|(.*\.)?(time|date|now|host|node|gpu|(start|launch|run|created|started)_(time|date|at))|slurm[._].*"
)
_PLACE = re.compile(
    r"(.*[._])?(out|output|log|logs|logging|save|run|work|exp|experiment|results?|ckpt|checkpoints?|tb|tensorboard"
    r"|video|tmp|cache|root|base|wandb)[._]?(dir|directory|path|folder|root|file)"
    r"|(.*\.)?(out|output|tensorboard_log|cwd|device|dir)"
)
_NAME = re.compile(r"(.*[._])?(run|exp|experiment|wandb|job|trial|log|save)[._]?(name|tag|label|id)|name|tag|id")
_ENVIRONMENT = re.compile(
    r"(.*\.)?((gym_)?env|environment|gym|task|game|rom|domain|dataset|scenario|map|level|suite|benchmark|problem)"
    r"([._]?(id|name))?"
)
_METHOD = re.compile(r"(.*\.)?(algo?|algorithm|method|agent|model|policy|variant)([._]?(name|type|id))?")

_VERSIONED = re.compile(r"[\w/:.-]+-v\d+")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DAY = r"(?:0[1-9]|1[0-2])[-_./]?(?:0[1-9]|[12]\d|3[01])"
_CLOCK = r"(?:[01]\d|2[0-3])[-_:.h]?[0-5]\d(?:[-_:.m]?[0-5]\ds?(?:[-_.]\d{6}|\.\d{3})?)?"
_STAMP = re.compile(
    r"(?<![0-9A-Za-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # a UUID
    r"|(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,64}(?![0-9A-Za-z]))"  # a hash
    rf"|(?<!\d)(?<!\d\.)(?:20\d\d[-_./]?{_DAY}(?:[-_T /.@]{{0,2}}{_CLOCK}Z?)?"
    rf"|(?:\d\d[-_.]?)?{_DAY}[-_T]{_CLOCK}"
    rf"|\d\d[-_.]\d\d[-_.]20\d\d(?:[-_T ]{_CLOCK})?"
    rf"|{_MONTH}[-_ ]?\d\d?[-_ ]{_CLOCK}"
    r"|(?:[01]\d|2[0-3])[-:][0-5]\d[-:][0-5]\d"
    r"|1[3-9]\d{8}(?:\.\d+|\d{3}|\d{9})?)(?!\d)"  # seconds since 1970
    r"|(?<=cuda):\d+"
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


def are_seeds(values: Sequence[Any]) -> bool:
    """`fix_seed=True` is a setting, and so is `run="PPO"`."""
    return all(
        value is None or type(value) in (int, float, list) or (isinstance(value, str) and value.lstrip("-").isdigit())
        for value in values
    )


def is_identifier(key: str) -> bool:
    """It says when, where or as which process a run ran."""
    return bool(_IDENTIFIER.fullmatch(words(key)))


def is_place(key: str) -> bool:
    """It says where a run wrote or computed. A path that it read from is a setting."""
    return bool(_PLACE.fullmatch(words(key)))


def is_name(key: str) -> bool:
    return bool(_NAME.fullmatch(words(key)))


def is_method(key: str) -> bool:
    return bool(_METHOD.fullmatch(words(key)))


def is_environment(key: str, values: Sequence[Any]) -> bool:
    given = [value for value in values if value is not None]
    if not given or not all(isinstance(value, str) for value in given):
        return False
    return bool(_ENVIRONMENT.fullmatch(words(key))) or (
        not is_method(key) and not is_name(key) and not is_place(key) and are_gym_ids(given)
    )


def are_gym_ids(texts: Sequence[str]) -> bool:
    """Such as Hopper-v4 and Ant-v4. `loss-v1` and `loss-v2` may be versions of anything."""
    distinct = set(texts)
    if not all(len(text) < _MAX_LENGTH and _VERSIONED.fullmatch(text) for text in distinct):
        return False
    return len({text.rpartition("-")[0] for text in distinct}) > 1


def spelled_seed(value: Any) -> int | None:
    match = _SPELLED_SEED.search(value) if _is_text(value) else None
    return int(match[1]) if match else None


def stems(values: Sequence[Any], seeds: Mapping[str, Sequence[Any]]) -> list[Any]:
    """Each text without its time stamps, hashes and seed: `ppo` for `ppo_seed3_20260101-120000`."""
    texts = {index: _STAMP.sub("\0", value) for index, value in enumerate(values) if _is_text(value)}
    texts = {index: _SPELLED_SEED.sub("\0", text) for index, text in texts.items()}
    for column in seeds.values():
        texts = _without_seed(texts, column)
    return [_closed_up(texts[index]) if index in texts else value for index, value in enumerate(values)]


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) < _MAX_LENGTH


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
