"""Tells text that a person wrote, such as `bins_256`, from text that was drawn at random."""

from __future__ import annotations

import re

_PIECE = re.compile(r"[A-Za-z0-9]+")
_SHORT_PIECE = re.compile(
    r"[0-9]{1,10}|[0-9]{1,4}(?:[xe][0-9]{1,4}){1,3}"  # 256, 84x84, 3e4
    r"|[a-z0-9]{1,4}|[A-Za-z]{1,4}[0-9][A-Za-z]|[a-z]{3,4}2[a-z]{3,4}"  # e4m3, gpt4o, seq2seq
)
_NUMBERED_WORDS = re.compile(r"[0-9]{0,6}([A-Za-z]{1,30})[0-9]{0,6}")
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_UNPRONOUNCEABLE = re.compile(r"(?i)[^aeiouy]{6}|.{25}")
_HEXADECIMAL = re.compile(r"(?:-?[0-9a-fA-F]){16,}")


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
    words = WORD.findall(letters[1])
    # Random letters change their case every two or three.
    is_choppy = len(words) > 2 and len(letters[1]) < 3.5 * len(words)
    return not is_choppy and not any(map(_UNPRONOUNCEABLE.search, words))
