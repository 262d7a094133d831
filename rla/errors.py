"""Every exception rla raises on purpose. Each message gives the cause and the remedy."""

from __future__ import annotations

from collections.abc import Iterable


class RlaError(Exception):
    """Base of all of them."""


class ConfigError(RlaError, ValueError):
    """A setting or argument cannot be used."""


class UsageError(RlaError, RuntimeError):
    """A call came before a step that it needs."""


class MissingExtraError(RlaError, ImportError):
    """An optional framework is needed and not installed."""


class StorageError(RlaError, OSError):
    """A run's files cannot be created or read."""


class DamagedError(StorageError):
    """A file was read, and does not hold what it should."""


class UnreadableError(StorageError):
    """A file or folder could not be read, even after retries. It may well be whole."""


class RunNotFoundError(RlaError, FileNotFoundError):
    """No stored run matches."""


class RunIsLiveError(RlaError, RuntimeError):
    """Another process is writing the run."""


class RankError(RlaError, RuntimeError):
    """Another rank of the job has failed, or cannot be found."""


class CheckpointError(RlaError, RuntimeError):
    """A checkpoint was not saved, or cannot be restored."""


class CheckpointNotFoundError(CheckpointError, FileNotFoundError):
    """The run has no such checkpoint."""


class CheckpointDamagedError(CheckpointError):
    """A checkpoint's files differ from what was committed."""


class SyncError(RlaError, OSError):
    """Files could not be sent to or fetched from the remote."""


class SignInError(SyncError):
    """The server was not trusted, or did not accept the credentials. Trying again will not help."""


class ConnectionLostError(SyncError):
    """The server cannot be reached, or stopped answering."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the nearest choice or else lists them."""
    import difflib

    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold()[:200], by_folded, n=1):
        return f" Did you mean {by_folded[nearest[0]]!r}?"
    if not by_folded:
        return ""
    listed = list(by_folded.values())
    return f" Choose from: {', '.join(listed[:20])}{', ...' if len(listed) > 20 else ''}."
