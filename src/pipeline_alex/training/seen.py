"""Recording the photos that a model learns from, and finding them again in a test split."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline_alex.dataset.label_tracking import find_renames
from pipeline_alex.models.checkpoint import Checkpoint, PhotoList, SeenPhotos
from pipeline_alex.models.feature_store import image_key
from pipeline_alex.packing.packed import NO_LABEL, Packed, Split
from pipeline_alex.packing.thumbnails import queries_of, same_photos, thumbnails_of
from pipeline_alex.tasks import task_named
from pipeline_alex.workspace import Project


def seen_by(model: Checkpoint) -> SeenPhotos | None:
    return model.provenance.photos if model.provenance else None


def record_photos(project: Project, data: Packed, start: Checkpoint) -> SeenPhotos:
    """Train, val, the unlabelled if they are learnt from, and all that `start_from` had seen."""
    if start.training and (recorded := seen_by(start)):
        return recorded
    is_complete, others = True, []
    if data.learns_from_unlabelled:
        others.append(SeenPhotos(learnt=_listed(data, data.unlabelled), held_out=_no_photos(data)))
    if path := project.start_file():
        inherited = seen_by(Checkpoint.read(path)) if path.is_file() else None
        is_complete = bool(inherited and inherited.is_complete)
        if inherited:
            others.append(inherited)
    # The audit has already compared test with train and val, in the files' own detail.
    is_unseen = data["test"].scored.copy()
    for other in others:
        is_unseen &= ~find_seen(other, data)
    own = [_listed(data, data["train"]), _listed(data, data["val"])]
    return SeenPhotos(
        learnt=_joined([*own, *(other.learnt for other in others)]),
        held_out=_listed(data, data["test"], np.flatnonzero(is_unseen).tolist()),
        is_complete=is_complete,
    )


def find_seen(seen: SeenPhotos, data: Packed) -> NDArray[np.bool_]:
    """The scored test images that show a photo that was learnt from, or its item or group.

    `data` must be packed as the model's own images were.
    """
    test = data["test"]
    was_held_out = np.isin(_keys(test, range(len(test))), seen.held_out.keys.numpy())
    unknown = np.flatnonzero(test.scored & ~was_held_out).tolist()
    found = np.zeros(len(test), bool)
    found[list(_found_in(seen.learnt, data, unknown))] = True
    units = test.groups
    if task_named(data.task).label_kind == "item":
        units, learnt = test.labels, set(seen.learnt.labels)
        # An item's photos may all have been replaced. Its name then tells, unless its photos do.
        has_learnt_name = np.array([name in learnt for name in data.names], bool)[units]
        was_held_out[list(_found_in(seen.held_out, data, unknown))] = True
        found |= has_learnt_name & ~np.isin(units, units[was_held_out])
    return np.isin(units, units[found]) & test.scored


def renamed_since(seen: SeenPhotos, data: Packed) -> dict[str, str]:
    """Today's name for each of a model's classes or tags that has been renamed."""
    then, test = _joined([seen.learnt, seen.held_out]), data["test"]
    changes = (
        (then.labels[earlier], data.names[test.labels[row]])
        for row, earlier in _found_in(then, data, range(len(test))).items()
        if then.labels[earlier]
    )
    names_in = task_named(data.task).names_in
    known = {name for label in set(then.labels) for name in names_in(label)}
    # A test photo whose label was mended to another known class renames nothing.
    in_use = {name for label in data.names for name in names_in(label)}
    renames = find_renames(changes, names_in)
    return {old: new for old, new in renames.items() if old not in in_use or new not in known}


def save_seen(seen: SeenPhotos, path: Path) -> None:
    """For a release, as plain arrays."""
    arrays: dict[str, Any] = {"is_complete": np.array(seen.is_complete)}
    for name, photos in (("learnt", seen.learnt), ("held_out", seen.held_out)):
        arrays[f"{name}_keys"] = photos.keys.numpy()
        arrays[f"{name}_thumbnails"] = photos.thumbnails.numpy()
        arrays[f"{name}_labels"] = np.frombuffer(json.dumps(photos.labels).encode(), np.uint8)
    np.savez_compressed(path, **arrays)


def load_seen(path: Path) -> SeenPhotos:
    with np.load(path, allow_pickle=False) as arrays:
        learnt, held_out = (
            PhotoList(
                keys=torch.from_numpy(arrays[f"{name}_keys"]),
                thumbnails=torch.from_numpy(arrays[f"{name}_thumbnails"]),
                labels=json.loads(arrays[f"{name}_labels"].tobytes()),
            )
            for name in ("learnt", "held_out")
        )
        return SeenPhotos(learnt=learnt, held_out=held_out, is_complete=bool(arrays["is_complete"]))


def _found_in(photos: PhotoList, data: Packed, rows: Sequence[int]) -> dict[int, int]:
    """For those of these test images that the list has, their places in it."""
    test, places = data["test"], {key: place for place, key in enumerate(photos.keys.tolist())}
    keys = zip(rows, _keys(test, rows).tolist(), strict=True)
    found = {row: places[key] for row, key in keys if key in places}
    others = [row for row in rows if row not in found]
    queries = queries_of(map(test.image, others), data.framing)
    for query, place in same_photos(queries, photos.thumbnails.numpy()):
        found.setdefault(others[query], place)
    return found


def _listed(data: Packed, split: Split, rows: Sequence[int] | None = None) -> PhotoList:
    rows = range(len(split)) if rows is None else rows
    numbers = split.labels[list(rows)].tolist()
    return PhotoList(
        keys=torch.from_numpy(_keys(split, rows)),
        thumbnails=torch.from_numpy(thumbnails_of(map(split.image, rows), data.framing)),
        labels=["" if number == NO_LABEL else data.names[number] for number in numbers],
    )


def _no_photos(data: Packed) -> PhotoList:
    return _listed(data, data["test"], [])


def _joined(parts: Sequence[PhotoList]) -> PhotoList:
    return PhotoList(
        keys=torch.cat([part.keys for part in parts]),
        thumbnails=torch.cat([part.thumbnails for part in parts]),
        labels=[label for part in parts for label in part.labels],
    )


def _keys(split: Split, rows: Sequence[int]) -> NDArray[np.int64]:
    return np.array([image_key(split.image(row)) for row in rows], np.uint64).view(np.int64)
