"""Reads the lines of an FTP listing: MLSD where the server has it, else LIST in Unix or DOS style."""

from __future__ import annotations

import calendar
import re
import time

from rla.errors import SyncError
from rla.sync.transports.base import Entry

_UNIX = re.compile(r"([-a-zA-Z])[-a-zA-Z]{9}\S? +(?:\S+ +){1,4}?(\d{1,19}) +\S+ +\d\d? +(?:\d\d?:\d\d|\d{4}) (.+)")
_DOS = re.compile(r"\d\d-\d\d-\d{2,4} +\d\d:\d\d(?:[AP]M)? +(?:(<DIR>) +|(\d{1,19}) )(.+)")


def parse_mlsd(line: str) -> tuple[str, Entry] | None:
    """None for the folder itself and its parent."""
    facts_text, _, name = line.partition(" ")
    facts = {key.lower(): value for key, _, value in (fact.partition("=") for fact in facts_text.split(";"))}
    kind = facts.get("type", "").lower()
    if kind in ("cdir", "pdir") or (kind == "dir" and name in (".", "..")):
        return None
    stamp = parse_time(facts.get("modify", ""))
    if kind == "file":
        return name, Entry("file", parse_size(facts.get("size", "")), stamp)
    return name, Entry("directory", 0, stamp) if kind == "dir" else Entry("other")


def parse_list(line: str) -> tuple[str, Entry] | None:
    """The entry has no stamp: LIST gives times to the minute at best."""
    if match := _UNIX.fullmatch(line):
        kind = {"-": "file", "d": "directory"}.get(match[1], "other")
    elif match := _DOS.fullmatch(line):
        kind = "directory" if match[1] else "file"
    elif not line.strip() or line.lower().startswith("total "):
        return None
    else:
        raise SyncError(
            f"The server's listing has a line that rla cannot read: {line[:200]!r}. Use SFTP, or enable MLSD."
        )
    if kind == "directory" and match[3] in (".", ".."):
        return None
    # A link's line ends with its target.
    name = match[3].partition(" -> ")[0] if kind == "other" else match[3]
    return name, Entry(kind, int(match[2]) if kind == "file" else 0)


def parse_size(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text := text.strip()):
        raise SyncError(f"The server gave {text[:50]!r} as a file's size. Use SFTP instead.")
    return int(text)


def parse_time(text: str) -> int:
    """Seconds since 1970, or 0 if the server does not say."""
    if not (match := re.match(r"\s*([0-9]{4})" + "([0-9]{2})" * 5, text)):
        return 0
    try:
        return calendar.timegm(tuple(map(int, match.groups())))
    except ValueError:
        return 0


def format_time(stamp: int) -> str:
    return time.strftime("%Y%m%d%H%M%S", time.gmtime(stamp))
