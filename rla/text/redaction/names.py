"""Whether a name and its value make a secret. The answer depends on nothing else.

Where the name leaves doubt, the value decides: a person writes text such as `bins_256`, and a key is drawn at random.
"""

from __future__ import annotations

import enum
import functools
import re

from rla.text.patterns import lazy_regex

MASK = "********"


class Kind(enum.IntEnum):
    ORDINARY = 0
    #: As `token`: a secret only if the value looks like one.
    DOUBTFUL = 1
    SECRET = 2
    PASSWORD = 3


_SERVICES = (
    "wandb|hf|hugging_?face|comet|neptune|mlflow|clearml|swanlab|kaggle|open_?ai|open_?router|anthropic|claude|gemini"
    "|google|azure|aws|gcp|cohere|mistral|groq|deepseek|together|replicate|git_?hub|git_?lab|gh|slack|discord|telegram"
    "|pypi|ngrok|databricks"
)
_ACCOUNTS = "db|database|smtp|s?ftp|ssh|e?mail|mysql|postgres|pg|redis|mongo|proxy|admin|root|user|login|auth|remote"

# These are searched in a name's words, which are in lower case with "_" around each.
_PASSWORD = rf"pass_?(?:word|wd|phrase)s?_|_(?:{_ACCOUNTS})_?(?:pass|pwd|pw)_"
_CREDENTIAL = (
    r"api_?(?:key|token|secret)s?_"
    rf"|_(?:access|secret|private|auth|license|subscription|account|encryption|signing|{_SERVICES})_?key_(?:id_)?"
    rf"|_(?:access|secret|private|o?auth|bearer|refresh|session|security|sas|bot|hub|{_SERVICES})_?token_"
    rf"|_(?:client|app|consumer|access|token|key|jwt|o?auth|webhook|{_SERVICES})_?secret_"
    r"|_(?:credentials?|creds|authorization|webhook(?:_url)?)_"
)
_ENDS_AS_PASSWORD = lazy_regex(rf"(?:{_PASSWORD})$")
_ENDS_AS_CREDENTIAL = lazy_regex(rf"(?:{_CREDENTIAL})$")
_VARIANT = "prod|production|dev|staging|test|old|new|read|write|main|backup|primary|secondary|value|hash|for|v"
_MENTIONS_SECRET = lazy_regex(
    rf"(?:{_PASSWORD}|{_CREDENTIAL}|_token_)(?:(?:{_VARIANT}|{_SERVICES}|{_ACCOUNTS})_){{1,3}}$"
    r"|_(?:token|secrets?|auth|pwd)_$"
)
_GROUP_OF_SECRETS = lazy_regex(r"_(?:secrets|credentials|creds|passwords|api_?keys|api_?tokens)_$")
_DESCRIBES = lazy_regex(
    r"_(?:files?|filename|path|dir|folder|env|var|name|id|type|kind|mode|method|provider|backend|source|target|field"
    r"|column|header|prompt|format|policy|length|len|size|url|host|port|region|project|profile|user|username|model)_$"
)
_SWITCH_OR_COUNT = lazy_regex(r"_(?:use|no|ask|has|is|with|show|hide|mask|prompt|requires?|n|num|max|min)_")
_OF_A_VOCABULARY = lazy_regex(
    r"_(?:pad|padding|[be]os|eo[dtp]|sos|unk|unknown|oov|sep|cls|class|mask|stop|start|end|begin|blank|special|image"
    r"|video|audio|placeholder|initializer|instance|delimiter|prefix|suffix|middle|first|last|next|per|to)_token_$"
)

_PLACEHOLDER = lazy_regex(
    r"(?:(?i:bearer|basic|token|bot|api-?key) +)?"
    r"(?:(?i:none|null|nil|true|false|yes|no|on|off|auto)|~|\?\?\?|\**|\.\.\.|%s|%\(\w+\)s"
    r"|\$[A-Z_][A-Z_0-9]*|\$\d|\$\{.*\}|\$\(.*\)|\{[\w.\[\]'\"()]*\}|\{\{.*\}\}|<[\w |/-]*>)"
)
# A key in base64 may begin with a slash too.
_PATH = lazy_regex(
    r"(?:~|\.\.?|[A-Za-z]:)[/\\].*|/(?:[a-z0-9_.-]+/.*|(?![A-Za-z0-9+/=]{30,}$).*|Users/.*)|[a-z0-9_.-]+/[a-z0-9_./-]*"
    r"|[^:]*\.(?:json|ya?ml|toml|ini|cfg|txt|pem|key|env)"
)
_NUMBER = lazy_regex(r"-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_LETTER = lazy_regex(r"[^\W\d_]")
_DIGIT = lazy_regex(r"[0-9]")
_ONE_WORD = lazy_regex(r"[^\s<\[]\S*")

_PIECE = lazy_regex(r"[A-Za-z0-9]+")
_SHORT_PIECE = lazy_regex(
    r"[0-9]{1,10}|[0-9]{1,4}(?:[xe][0-9]{1,4}){1,3}"  # 256, 84x84, 3e4
    r"|[a-z0-9]{1,4}|[A-Za-z]{1,4}[0-9][A-Za-z]|[a-z]{3,4}2[a-z]{3,4}"  # e4m3, gpt4o, seq2seq
)
_NUMBERED_WORDS = lazy_regex(r"[0-9]{0,6}([A-Za-z]{1,30})[0-9]{0,6}")
_WORD = lazy_regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_UNPRONOUNCEABLE = lazy_regex(r"(?i)[^aeiouy]{6}|.{25}")
_HEXADECIMAL = lazy_regex(r"(?:-?[0-9a-fA-F]){16,}")


@functools.lru_cache(maxsize=4096)
def kind_of(label: str) -> Kind:
    """`label` is a parameter, flag or variable in any spelling. Dots part it from the groups that it is in."""
    *groups, own = map(_words, label[-200:].split("."))
    whole = _words(label[-200:])
    if _OF_A_VOCABULARY.search(own):
        return Kind.ORDINARY
    if _ENDS_AS_PASSWORD.search(whole):
        kind = Kind.PASSWORD
    elif _ENDS_AS_CREDENTIAL.search(whole) or own in ("_secret_", "_secrets_"):
        kind = Kind.SECRET
    elif _DESCRIBES.search(own):
        return Kind.ORDINARY
    elif any(map(_GROUP_OF_SECRETS.search, groups)):
        kind = Kind.SECRET
    elif _MENTIONS_SECRET.search(whole):
        kind = Kind.DOUBTFUL
    else:
        return Kind.ORDINARY
    return Kind.DOUBTFUL if _SWITCH_OR_COUNT.match(own) else kind


def _words(label: str) -> str:
    return f"_{'_'.join(_WORD.findall(label)).lower()}_"


def is_secret(label: str, text: str) -> bool:
    kind = kind_of(label)
    if kind is Kind.ORDINARY or is_placeholder(text):
        return False
    if kind is Kind.PASSWORD:
        return text not in ("0", "1")
    if _PATH.fullmatch(text):
        return False
    if _NUMBER.fullmatch(text):
        return kind is Kind.SECRET and text.isdigit() and len(text) >= 4
    return kind is Kind.SECRET or looks_generated(text)


def is_sure_secret(label: str, text: str) -> bool:
    """Not by a doubtful name, which a setting of the experiment may have too."""
    return kind_of(label) >= Kind.SECRET and is_secret(label, text)


def is_logged_secret(label: str, text: str) -> bool:
    """What is logged is a result, so the name is not enough: the value must look like a key."""
    return is_secret(label, text) and looks_generated(text) and (kind_of(label) >= Kind.SECRET or len(text) >= 16)


def is_placeholder(text: str) -> bool:
    """Such as `null`, `${oc.env:KEY}`, `{password}`, `Bearer %s` or a mask."""
    return bool(_PLACEHOLDER.fullmatch(text))


def looks_generated(text: str) -> bool:
    return could_be_key(text) and not reads_as_words(text)


def could_be_key(text: str) -> bool:
    if not _ONE_WORD.fullmatch(text):
        return False
    return len(text) >= 16 or (len(text) >= 8 and has_letter_and_digit(text))


def has_letter_and_digit(text: str) -> bool:
    return bool(_LETTER.search(text) and _DIGIT.search(text))


def is_distinctive(secret: str) -> bool:
    """Whether it can be masked wherever it occurs. Masking every "postgres" or "123456" would wreck logs and source."""
    if MASK in secret:
        return False
    if len(secret) >= 12:
        return True
    if len(secret) < 6 or _NUMBER.fullmatch(secret):
        return False
    return not re.fullmatch(r"[A-Z]?[a-z_ ]+|[A-Z_]+", secret)


def reads_as_words(text: str) -> bool:
    """Words and numbers, joined by any separators. Letters of other scripts count as separators: no key has them."""
    return not _HEXADECIMAL.fullmatch(text) and all(map(_is_readable, _PIECE.findall(text)))


def is_plain_word(text: str) -> bool:
    """Or a number."""
    return (text.isalpha() or text.isdigit()) and reads_as_words(text)


def _is_readable(piece: str) -> bool:
    if _SHORT_PIECE.fullmatch(piece):
        return True
    letters = _NUMBERED_WORDS.fullmatch(piece)
    if not letters:
        return False
    words = _WORD.findall(letters[1])
    # Random letters change their case every two or three.
    is_choppy = len(words) > 2 and len(letters[1]) < 3.5 * len(words)
    return not is_choppy and not any(map(_UNPRONOUNCEABLE.search, words))
