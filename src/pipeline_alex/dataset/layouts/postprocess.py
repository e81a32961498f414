"""The last steps for any layout: URLs, placeholder labels, roles, folds and boxes."""

import re
from collections import Counter, defaultdict

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import GALLERY, QUERY, Entry
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.parsed import ParsedLayout
from pipeline_alex.dataset.layouts.path_info import is_generic_name, parse_name
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion
from pipeline_alex.text import counted

_PLACEHOLDERS = ("unknown", "unlabeled", "unlabelled", "none", "dummy", "placeholder", "nolabel")
_TURN_ON = "Set index.download to true to fetch them, or put the files beside the table."


def postprocess(parsed: ParsedLayout, settings: IndexSettings, schema: LabelSchema) -> None:
    if not settings.download:
        _set_urls_aside(parsed)
    for split in ("val", "test"):
        _set_dummy_label_aside(parsed, split, schema)
    used = [entry for entry in parsed.entries if entry.used]
    _complete_roles(used)
    if parsed.folds:
        _split_by_folds(parsed, used, schema)
    splits = {entry.split for entry in used}
    if splits in ({"val"}, {"test"}):
        parsed.details.append(
            f"All the labelled images are in {splits.pop()}, so they are split anew."
        )
        for entry in used:
            entry.split = ""
    _tell_boxes_apart(parsed.entries, schema)


def _set_urls_aside(parsed: ParsedLayout) -> None:
    remote = [entry for entry in parsed.entries if entry.url == entry.file]
    if not remote:
        return
    if all(entry.url for entry in parsed.entries if entry.used):
        raise SettingQuestion(
            f"images: {parsed.description} gives its images as URLs, such as "
            f"{remote[0].url}, and no file here has their names.",
            [SettingOption("index.download", True, "or else put the files beside the table")],
        )
    parsed.notes.append(f"There is no file here for {counted(len(remote), 'URL')}. {_TURN_ON}")
    for entry in remote:
        if entry.used:
            entry.set_aside("missing", "a URL, and index.download is off")


def _tell_boxes_apart(entries: list[Entry], schema: LabelSchema) -> None:
    if boxed := {entry.file for entry in entries if entry.box}:
        parts = Counter(file for file, _ in {(e.file, e.box) for e in entries if e.file in boxed})
        for entry in entries:
            entry.shares_file = bool(entry.box) and parts[entry.file] > 1
            # One photo's boxes stay in one split. With products, that would chain them all.
            if entry.shares_file and not schema.is_product_id:
                entry.group = entry.group or entry.url or entry.file


def _set_dummy_label_aside(parsed: ParsedLayout, split: str, schema: LabelSchema) -> None:
    """Loaders that want a label for every image have people put all of test in one class."""
    members = [entry for entry in parsed.entries if entry.used and entry.split == split]
    labels = {entry.label for entry in members}
    if len(labels) != 1 or members[0].row is not None:
        return
    label = labels.pop()
    known = {e.label for e in parsed.entries if e.used and e.split in ("", "train")}
    has_dummy_name = (
        label.lower() in _PLACEHOLDERS
        or is_generic_name(label)
        or parse_name(label).has_split_or_role
    )
    if label in known or (split == "val" and label.isdigit()):
        is_placeholder = label == "0" and len(members) > 3
    else:
        is_placeholder = has_dummy_name or (split == "test" and schema.is_class)
    if len(known) > 1 and is_placeholder:
        parsed.notes.append(
            f"Every {split} image has the label {label!r}, which is taken for a placeholder. "
            "They are left unlabelled, and the scores come from images carved out of train."
        )
        for entry in members:
            entry.set_aside("unlabelled", f"the {split} label {label} is a placeholder")
            entry.label = ""


def _complete_roles(used: list[Entry]) -> None:
    """Queries and a gallery beside a training split are the test split."""
    with_role = [entry for entry in used if entry.role in (QUERY, GALLERY)]
    if not with_role:
        return
    if any(entry.split == "train" for entry in used):
        for entry in with_role:
            entry.split = entry.split or "test"
    query_splits = {entry.split for entry in with_role if entry.role == QUERY}
    gallery_splits = {entry.split for entry in with_role if entry.role == GALLERY}
    for entry in used:
        if not entry.role and entry.split in query_splits - gallery_splits:
            entry.role = GALLERY
        elif entry.role == GALLERY and not query_splits:
            entry.role = ""


def _split_by_folds(parsed: ParsedLayout, used: list[Entry], schema: LabelSchema) -> None:
    """The last folds become the splits that are lacking, so that no fold is cut."""
    folded = [e for e in used if e.split in ("", "train") and e.file in parsed.folds]
    folds_of = defaultdict(set)
    for entry in folded:
        folds_of[entry.label].add(parsed.folds[entry.file])
    if schema.is_product_id and any(len(folds) > 1 for folds in folds_of.values()):
        parsed.details.append("The folds are not used, since they cut through items.")
        return
    folds = sorted({parsed.folds[entry.file] for entry in folded}, key=_natural_order)
    lacking = [split for split in ("test", "val") if all(entry.split != split for entry in used)]
    if splits := dict(zip(reversed(folds[1:]), lacking, strict=False)):
        for entry in used:
            if entry.split in ("", "train"):
                entry.split = splits.get(parsed.folds.get(entry.file, ""), "train")
        given = " and ".join(f"{fold} is {split}" for fold, split in splits.items())
        parsed.notes.append(f"Of the {len(folds)} folds, {given}.")


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
