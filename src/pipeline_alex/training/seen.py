"""Recording the photos that a model learns from, and finding them again in a test split."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline_alex.dataset.label_names import find_renames
from pipeline_alex.models.checkpoint import Checkpoint, SeenPhotos
from pipeline_alex.models.feature_store import image_key
from pipeline_alex.packing.packed import NO_LABEL, Packed, Split
from pipeline_alex.packing.thumbnails import same_photos, thumbnails_of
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
        others.append(_record_of([data.unlabelled], data.names))
    if path := project.start_file():
        inherited = seen_by(Checkpoint.read(path)) if path.is_file() else None
        is_complete = bool(inherited and inherited.is_complete)
        if inherited:
            others.append(inherited)
    # The audit has already compared test with train and val, in the files' own detail.
    test, is_unseen = data["test"], data["test"].scored.copy()
    for other in others:
        is_unseen &= ~find_seen(other, data)
    parts = [_record_of([data["train"], data["val"]], data.names), *others]
    return SeenPhotos(
        keys=torch.cat([part.keys for part in parts]),
        thumbnails=torch.cat([part.thumbnails for part in parts]),
        labels=[label for part in parts for label in part.labels],
        test_keys=torch.from_numpy(_keys(test)[is_unseen]),
        test_labels=[data.names[number] for number in test.labels[is_unseen]],
        is_complete=is_complete,
    )


def find_seen(seen: SeenPhotos, data: Packed) -> NDArray[np.bool_]:
    """The scored test images that show a photo that was learnt from, or its item or group.

    `data` must be packed as the model's own images were.
    """
    test = data["test"]
    keys = _keys(test)
    was_held_out = np.isin(keys, seen.test_keys.numpy())
    unknown = np.flatnonzero(test.scored & ~was_held_out)
    found = np.zeros(len(test), bool)
    found[unknown] = np.isin(keys[unknown], seen.keys.numpy())
    thumbnails = thumbnails_of(map(test.image, unknown.tolist()))
    for row, _ in same_photos(thumbnails, seen.thumbnails.numpy()):
        found[unknown[row]] = True
    units = test.groups
    if task_named(data.task).label_kind == "item":
        units, learnt = test.labels, set(seen.labels)
        # An item's photos may all have been replaced. Its name then tells, unless its photos do.
        has_learnt_name = np.array([name in learnt for name in data.names], bool)[units]
        found |= has_learnt_name & ~np.isin(units, units[was_held_out])
    return np.isin(units, units[found]) & test.scored


def renamed_since(seen: SeenPhotos, data: Packed) -> dict[str, str]:
    """Today's name for each of a model's classes or tags that has been renamed."""
    keys = torch.cat([seen.keys, seen.test_keys]).tolist()
    then, test = dict(zip(keys, [*seen.labels, *seen.test_labels], strict=True)), data["test"]
    changes = (
        (then[key], data.names[number])
        for key, number in zip(_keys(test).tolist(), test.labels.tolist(), strict=True)
        if then.get(key)
    )
    names_in = task_named(data.task).names_in
    known = {name for label in set(then.values()) for name in names_in(label)}
    # A test photo whose label was mended to another known class renames nothing.
    in_use = {name for label in data.names for name in names_in(label)}
    renames = find_renames(changes, names_in)
    return {old: new for old, new in renames.items() if old not in in_use or new not in known}


def _record_of(splits: Sequence[Split], names: list[str]) -> SeenPhotos:
    images = (split.image(row) for split in splits for row in range(len(split)))
    numbers = np.concatenate([split.labels for split in splits]).tolist()
    return SeenPhotos(
        keys=torch.from_numpy(np.concatenate([_keys(split) for split in splits])),
        thumbnails=torch.from_numpy(thumbnails_of(images)),
        labels=["" if number == NO_LABEL else names[number] for number in numbers],
        test_keys=torch.empty(0, dtype=torch.long),
        test_labels=[],
    )


def _keys(split: Split) -> NDArray[np.int64]:
    keys = [image_key(split.image(row)) for row in range(len(split))]
    return np.array(keys, np.uint64).view(np.int64)
