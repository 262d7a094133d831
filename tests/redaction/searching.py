"""Looks for secrets in stored bytes."""

import base64
import contextlib
import gzip
import io
import re
import zipfile
from urllib.parse import unquote_to_bytes

from tests.support import files_under


def unpacked(data):
    """The bytes, and what is packed in them. A pickle holds its text as it is."""
    yield data
    yield unquote_to_bytes(data)
    if data.startswith(b"\x1f\x8b"):
        yield from unpacked(gzip.decompress(data))
    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from unpacked(archive.read(name))
    for encoded in re.findall(rb"H4sI[A-Za-z0-9+/=]{20,}", data):
        with contextlib.suppress(ValueError, EOFError):
            yield from unpacked(base64.b64decode(encoded))


def leaks(secrets, *places):
    """Pairs of a file and a secret in its name or contents."""
    files = {}
    for place in places:
        assert place.exists()
        inside = files_under(place) if place.is_dir() else {"": place.read_bytes()}
        files |= {f"{place.name}/{name}": data for name, data in inside.items()}
    return sorted(
        {
            (name, secret)
            for name, data in files.items()
            for part in (name.encode(), *unpacked(data))
            for secret in secrets
            if secret.encode() in part
        }
    )
