"""Recognises the files that exist to hold secrets."""

from __future__ import annotations

import re
from pathlib import PurePath

from rla.text.decoding import decode_text
from rla.text.patterns import lazy_regex
from rla.text.redaction.names import Kind, kind_of

_WELL_KNOWN = lazy_regex(
    r"(?i)[._]netrc|\.(envrc|pypirc|npmrc|pgpass|my\.cnf|git-credentials|s3cfg|boto|htpasswd|comet\.config|neptune)"
    r"|(clearml|rclone)\.conf|kaggle\.json|kubeconfig|service[-_]?account.*\.json|client_secrets?[-_].*\.json"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.(env|pem|key|p12|pfx|ppk|jks|keystore|kdbx|secrets?|token)"
)
_FOLDER = lazy_regex(r"(?i)\.(aws|azure|gcloud|kaggle|gnupg|kube|ssh)|\.?(secrets?|credentials)")
_SETTINGS = lazy_regex(
    r"(?i)\.?(?P<stem>[^.]+?)([._-](local|dev|prod|production|staging|private|old|[0-9]+))*"
    r"(\.(json|ya?ml|toml|ini|cfg|conf|properties|xml|txt|csv|sh))?(\.bak|\.old|~)?"
)
_ALSO_SECRET = lazy_regex(r"(?i)token|auth|.*[_-]secrets?")
_REMOTE_SETTING = lazy_regex(r"(?im)^\W{0,3}remote_setting\W?\s*:")
_PASSWORD_SET = lazy_regex(r"(?i)password\W?[ \t]*:[ \t]*(?!''|\"\"|#\s|\$\{|null\b)\S")


def has_remote_setting(name: str, data: bytes) -> bool:
    return bool(re.search(r"(?i)\.ya?ml", name) and _REMOTE_SETTING.search(decode_text(data)))


def is_private_yaml(name: str, data: bytes) -> bool:
    """rla's settings for another machine, or a backup of the file in use, with a password."""
    return has_remote_setting(name, data) and bool(_PASSWORD_SET.search(decode_text(data)))


def is_credentials_file(place: PurePath) -> bool:
    """`place` is relative to the project. A Python file never is one: it is source, whose secrets are masked."""
    if _WELL_KNOWN.fullmatch(place.name):
        return True
    match = _SETTINGS.fullmatch(place.name)
    if not match:
        return False
    if any(map(_FOLDER.fullmatch, place.parts[:-1])):
        return True
    return kind_of(match["stem"]) >= Kind.SECRET or bool(_ALSO_SECRET.fullmatch(match["stem"]))
