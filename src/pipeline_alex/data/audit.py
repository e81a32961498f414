"""What is wrong with the data, in a form for the terminal and the report."""

from collections import Counter, defaultdict
from typing import Any

from pipeline_alex.data.catalogue import Catalogue, set_aside_summary
from pipeline_alex.data.entry import SPLITS, Entry
from pipeline_alex.text import counted

SET_ASIDE = "other files set aside"
_TINY_CLASS = 10
_EXAMPLES = 200


def mark_leaks(near: list[tuple[Entry, Entry]]) -> None:
    """Keep a near duplicate of a training image out of the scores."""
    for pair in near:
        for seen, copy in (pair, pair[::-1]):
            if seen.split == "train" and copy.split != "train" and copy.scored:
                copy.scored, copy.reason = False, f"near duplicate of {seen.path} in train"


def audit(catalogue: Catalogue, near: list[tuple[Entry, Entry]], task: str) -> dict[str, Any]:
    entries = catalogue.entries
    used = [entry for entry in entries if entry.used]
    copies = [entry for entry in entries if entry.status == "duplicate"]
    copied = {entry.content for entry in copies}
    kept = {entry.content: entry for entry in used if entry.content in copied}
    exact = [(kept[entry.content], entry) for entry in copies if entry.content in kept]
    sizes = Counter(entry.label for entry in used)
    splits_of = defaultdict(set)
    for entry in used:
        splits_of[entry.label].add(entry.split)

    def pairs(found: list[tuple[Entry, Entry]]) -> list[str]:
        return [
            f"{a.path} ({a.label}, {a.split}) = {b.path} ({b.label}, {b.split})" for a, b in found
        ]

    both = exact + near
    findings = {
        "exact duplicates, stored once": pairs(exact),
        "near duplicates": pairs(near),
        "copies of a training image in val or test, kept out of the scores": pairs(
            [(a, b) for a, b in both if (a.split == "train") != (b.split == "train")]
        ),
        "one image under two labels": pairs([(a, b) for a, b in both if a.label != b.label]),
    }
    if task == "match":
        findings["items with one photo, kept for training and as distractors"] = [
            label for label, size in sizes.items() if size == 1
        ]
        findings["items in train and also in val or test, which flatters the score"] = [
            label for label, splits in splits_of.items() if "train" in splits and len(splits) > 1
        ]
    else:
        findings[f"tiny classes, of fewer than {_TINY_CLASS} images"] = [
            f"{label} ({size})" for label, size in sizes.items() if size < _TINY_CLASS
        ]
        findings["classes with no training image"] = [
            label for label, splits in splits_of.items() if "train" not in splits
        ]
    aside = [entry for entry in entries if not entry.used and entry.status != "duplicate"]
    aside.sort(key=lambda entry: entry.status == "ignored")
    findings[SET_ASIDE] = [f"{entry.path}: {entry.reason}" for entry in aside]
    images = Counter(entry.split for entry in used)
    labels = Counter(split for splits in splits_of.values() for split in splits)
    return {
        "format": 1,
        "layout": catalogue.layout,
        "notes": catalogue.notes,
        "counts": {split: {"images": images[split], "labels": labels[split]} for split in SPLITS},
        "set_aside": set_aside_summary(entries),
        "findings": [
            {"title": title, "count": len(cases), "examples": cases[:_EXAMPLES]}
            for title, cases in findings.items()
            if cases
        ],
    }


def count_line(report: dict[str, Any], task: str) -> str:
    noun = "item" if task == "match" else "class"
    return "; ".join(
        f"{split} {counted(count['images'], 'image')} of {counted(count['labels'], noun)}"
        for split, count in report["counts"].items()
    )
