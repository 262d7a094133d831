"""Embeddings and sessions of hyper-parameters, which TensorBoard wants as files beside the event file."""

from __future__ import annotations

import hashlib
import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from tensorboard.plugins.projector.projector_config_pb2 import EmbeddingInfo

from rla.metrics import events
from rla.metrics.board import images
from rla.metrics.media.pictures import bytes_of
from rla.metrics.values import as_array, clean_text
from rla.metrics.views.tensorboard_view import EMBEDDINGS, PROJECTOR_FILE, SESSIONS, add_side_file
from rla.store import params
from rla.store.paths import legal_name
from rla.text.redaction import redact


def add_session(event: Any, name: str | None, hparams: Any, scores: Mapping[str, float], step: int) -> None:
    """A TensorBoard run of its own, as torch makes it: one run can have only one set of hyper-parameters."""
    now = time.time()
    name = legal_name(redact(str(name or now))).lstrip(".") or "_"
    results = events.Event(wall_time=now, step=step)
    for tag, score in scores.items():
        events.add_value(results, tag, score)
        events.add_value(event, tag, score)
    shown = params.from_json(params.to_json(params.as_dict(hparams)))
    content = [*events.opening_events(shown, name, now), results]
    data = b"".join(events.framed(each.SerializeToString()) for each in content)
    file = f"events.out.tfevents.{int(now):010}.{_digest([data])}.rla"
    add_side_file(event, f"{SESSIONS}/{name}/{file}", data)


def add_embedding(event: Any, name: str, matrix: Any, labels: Any, header: Any, thumbnails: Any) -> None:
    points = as_array(matrix)
    if points.ndim != 2:
        raise ValueError(f"it needs one row per point, not an array of shape {points.shape}")
    for what, given in (("labels", labels), ("images", thumbnails)):
        if given is not None and len(given) != len(points):
            raise ValueError(f"there are {len(points)} points and {len(given)} {what}")
    files = {"tensors.tsv": _tsv(points.astype("float32"))}
    entry = EmbeddingInfo(tensor_name=name)
    if labels is not None:
        files["metadata.tsv"] = _tsv(_label_rows(labels, header))
    if thumbnails is not None:
        pictures = images.batch_of(thumbnails, "NCHW")
        side = math.ceil(math.sqrt(len(pictures)))
        files["sprite.png"] = bytes_of(images.tiled(pictures, side, side), "png")
        entry.sprite.single_image_dim.extend(pictures[0].size)
    folder = f"{EMBEDDINGS}/{_digest(files.values())}"
    entry.tensor_path = f"{folder}/tensors.tsv"
    if labels is not None:
        entry.metadata_path = f"{folder}/metadata.tsv"
    if thumbnails is not None:
        entry.sprite.image_path = f"{folder}/sprite.png"
    for file, data in files.items():
        add_side_file(event, f"{folder}/{file}", data)
    add_side_file(event, PROJECTOR_FILE, entry.SerializeToString())


def _label_rows(labels: Any, header: Any) -> list[list[str]]:
    """The projector takes the first line for a header only if there are several columns."""
    listed = labels.tolist() if hasattr(labels, "tolist") else labels
    if header is None or not len(header):
        rows = [[label] for label in listed]
    elif any(len(row) != len(header) for row in listed):
        raise ValueError(f"the header has {len(header)} columns, and some rows of labels have another number")
    else:
        rows = [header, *listed] if len(header) > 1 else listed
    return [[re.sub(r"[\t\r\n]", " ", redact(str(cell))) for cell in row] for row in rows]


def _tsv(rows: Iterable[Iterable[Any]]) -> bytes:
    return clean_text("".join("\t".join(map(str, row)) + "\n" for row in rows)).encode()


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
