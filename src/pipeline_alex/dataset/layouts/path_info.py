"""Parsing the names of folders and files into a label, a split, a role and a fold.

A role is query or gallery. A *split folder* is one whose name gives a split or a role.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

from pipeline_alex.dataset.entry import GALLERY, QUERY
from pipeline_alex.text import composed

_SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training", "trn", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "testset"), "test"),
}
ROLES = {**dict.fromkeys(("query", "queries", "probe"), QUERY), "gallery": GALLERY}
_MORE_SPLITS = {"trainval": "train", "eval": "val", "evaluation": "val", "holdout": "test"}
_GALLERIES = ("index", "database", "db", "reference", "references", "catalog", "catalogue")
# Words of a folder that only holds files, and says nothing of what they show.
_GENERIC_WORDS = frozenset(
    """image images img imgs photo photos picture pictures pics file files data dataset set sets
    split jpg jpeg jpegs png raw original originals media upload uploads batch part shard chunk
    folder dir all full resized small large thumbs thumbnails shoot session day export
    products catalog catalogue assets static content wp v""".split()  # noqa: SIM905
)
_FOLD = re.compile(r"((k|cv)?[ _-]?fold|split|cv)[ _-]?\d+", re.IGNORECASE)
_SHARD = re.compile(r"(batch|shard|chunk|subset)[ _-]?\d+", re.IGNORECASE)
_UNSORTED = re.compile(
    r"(^|/)[\W_]*(un(labell?ed|sorted|filed)|to[ _-]?(sort|label)|no[ _-]?labels?)"
    r"([ _-](images|photos|data))?(/|$)",
    re.IGNORECASE,
)
_DATED = re.compile(r"(^|/)(19|20)\d\d([/_-][0-3]\d){1,2}$")
_HASHED = re.compile(r"[0-9a-f]{2}(/[0-9a-f]{2})*|\w(/\w)+")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")


@dataclass(frozen=True, slots=True)
class PathInfo:
    """What a folder's path, a file's name or a table's cell says of its images."""

    parts: tuple[str, ...] = ()  # the folder names that make up their label
    split: str = ""
    role: str = ""
    fold: str = ""

    @property
    def has_split_or_role(self) -> bool:
        return bool(self.split or self.role)


def split_named(name: str) -> str:
    """ "train", "val" or "test" for one of their usual spellings, else ""."""
    return _SPLIT_SPELLINGS.get(name.lower().replace("_", "").replace("-", "").strip(), "")


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def parse_name(name: str) -> PathInfo:
    """From a name such as `Ebay_train`, `TestImages` or `val_query`."""
    name_words = words(name)
    splits = {split_named(word) or _MORE_SPLITS.get(word, "") for word in name_words} - {""}
    splits = {"train"} if splits == {"train", "val"} else splits
    roles = {ROLES[word] for word in name_words if word in ROLES}
    split = split_named(name) or (splits.pop() if len(splits) == 1 else "")
    return PathInfo(split=split, role=roles.pop() if len(roles) == 1 else "")


def is_generic_name(label: str) -> bool:
    """Whether it says nothing of what the images show, as `images_001` or `2024/05`."""
    is_hash = all(re.fullmatch("[0-9a-f]{2}", part) for part in label.split("/"))
    return is_hash or all(word in _GENERIC_WORDS or len(word) == 1 for word in words(label))


def are_storage_folders(labels: Mapping[str, str]) -> bool:
    """Whether the folders only sort files by date, hash or batch. `labels` is by file."""
    if all(_DATED.search(folder) for folder in {file.rpartition("/")[0] for file in labels}):
        return True
    names = set(labels.values())
    if all(map(str.isdigit, names)):  # numbered classes
        return False
    return all(_HASHED.fullmatch(name) or _has_only_generic_words(name) for name in names)


def _has_only_generic_words(name: str) -> bool:
    """Names such as `a` and `v2` have no word, and may be classes."""
    return is_generic_name(name) and bool(_GENERIC_WORDS.intersection(words(name)) - {"v"})


def parse_folders(folders: Iterable[str]) -> dict[str, PathInfo]:
    """What each folder's path says. The root and folders such as `unsorted` are left out."""
    named = (folder for folder in folders if folder and not _UNSORTED.search(folder))
    infos = {folder: PathInfo(tuple(composed(folder).split("/"))) for folder in named}
    # Step into a folder that only wraps the rest, as an unpacked archive does.
    while len(tops := {info.parts[0] for info in infos.values()}) == 1:
        if _split_folders(tops) or any(len(info.parts) == 1 for info in infos.values()):
            break
        infos = {folder: PathInfo(info.parts[1:]) for folder, info in infos.items()}
    # Fold folders may lie above the split folders, or below them.
    infos = _without_folds(infos)
    infos = _splits_at_end(infos) or _splits_at_top(infos) or _splits_in_middle(infos) or infos
    return _without_folds(infos)


def _without_split_words(name: str) -> str:
    """`cars` of `cars_train`."""
    return " ".join(word for word in _WORD.findall(name) if not parse_name(word).has_split_or_role)


def _split_folders(siblings: Collection[str]) -> dict[str, PathInfo]:
    """The folders that are splits or roles. `train_station` beside `test_tube` is neither."""
    named = {name: info for name in siblings if (info := parse_name(name)).has_split_or_role}
    rests = {name: _without_split_words(name).lower() for name in named}
    by_rest = defaultdict(set)
    for name, info in named.items():
        by_rest[rests[name]].add(info)
    split_folders = {
        name: info
        for name, info in named.items()
        if split_named(name) or is_generic_name(rests[name]) or len(by_rest[rests[name]]) > 1
    }
    if any(info.role == QUERY for info in split_folders.values()):
        split_folders |= {
            name: PathInfo(role=GALLERY) for name in siblings if name.lower() in _GALLERIES
        }
    roles = {info.role or info.split for info in split_folders.values()}
    if QUERY in roles and roles & {GALLERY, "test"}:
        return split_folders
    return {name: info for name, info in split_folders.items() if not info.role}


def _splits_at_top(infos: dict[str, PathInfo]) -> dict[str, PathInfo] | None:
    """For `train/hat`. None if the top level has no split folders."""
    paths = [info.parts for info in infos.values()]
    split_folders = _split_folders({parts[0] for parts in paths if parts})
    in_splits = [parts for parts in paths if parts and parts[0] in split_folders]
    others = {parts[0] for parts in paths if parts and parts[0] not in split_folders}
    if split_folders and _are_labels_too(split_folders, others, in_splits, len(paths)):
        return None
    # A lone folder of photos called "train" beside "bus" and "car" is a class.
    if len(set(split_folders.values())) < 2 and len(in_splits) < len(paths):
        if not any(len(parts) > 1 or parts[0].lower() != "train" for parts in in_splits):
            return None
        if not any(len(parts) > 1 or parse_name(parts[0]).split == "train" for parts in in_splits):
            return None
    inside: dict[str, dict[str, PathInfo]] = defaultdict(dict)
    # In `train_cats` beside `train_dogs`, the rest of the name starts the label.
    prefixes = {
        name: (_without_split_words(name),)
        for name in split_folders
        if not is_generic_name(_without_split_words(name))
    }
    if len(set(prefixes.values())) < 2:
        prefixes = {}
    outside = {}
    for folder, info in infos.items():
        top = info.parts[0] if info.parts else ""
        if top in split_folders:
            parts = prefixes.get(top, ()) + info.parts[1:]
            inside[top][folder] = replace(split_folders[top], parts=parts, fold=info.fold)
        else:
            outside[folder] = info
    has_train = any(split_info.split == "train" for split_info in split_folders.values())
    deeper = None if has_train else _splits_in_middle(outside)
    parsed_folders = deeper or dict.fromkeys(outside, PathInfo())
    for name, members in inside.items():
        parsed_folders |= _inner_splits(name, members)
    return _without_wrappers(parsed_folders)


def _are_labels_too(
    split_folders: dict[str, PathInfo],
    others: set[str],
    in_splits: list[tuple[str, ...]],
    folders: int,
) -> bool:
    """Products called `test` and `Val`, or classes called `train` and `gallery`, among others."""
    labels = [name for name in others if not _GENERIC_WORDS.intersection(words(name))]
    if all(len(parts) == 1 and not split_folders[parts[0]].split for parts in in_splits):
        return bool(others) and not any(map(is_generic_name, others))
    # Beside a train and a test folder, a few others hold samples or documents.
    has_train = any(info.split == "train" for info in split_folders.values())
    is_usual = has_train and len(split_folders) > 1
    return len(labels) >= (6 if is_usual else 2) and len(in_splits) <= folders / 2


def _without_wrappers(infos: dict[str, PathInfo]) -> dict[str, PathInfo]:
    """`train/Final/hat` beside `test/hat`: without its wrappers, each split has the same labels."""
    paths = defaultdict(list)
    for info in infos.values():
        if info.parts:
            paths[info.split].append(info.parts)
    depths = {split: _shared_depth([parts[:-1] for parts in own]) for split, own in paths.items()}
    before = [set(own) for own in paths.values()]
    after = [{parts[depths[split] :] for parts in own} for split, own in paths.items()]
    if len(paths) < 2 or set.intersection(*before) or len(set.intersection(*after)) < 2:
        return infos
    return {f: replace(p, parts=p.parts[depths.get(p.split, 0) :]) for f, p in infos.items()}


def _shared_depth(paths: list[tuple[str, ...]]) -> int:
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))


def _inner_splits(name: str, members: dict[str, PathInfo]) -> dict[str, PathInfo]:
    """For split folders inside one: `seg_train/seg_train`, `test/query` or `trainval/val`."""
    children = {info.parts[0] if info.parts else "" for info in members.values()}
    split_folders = {name: parse_name(name)} if children == {name} else _split_folders(children)
    repeats = [split_info.split for split_info in split_folders.values()] == [
        parse_name(name).split
    ]
    if len(split_folders) < len(children) or not (len(split_folders) > 1 or repeats):
        return members
    inner = {}
    for folder, info in members.items():
        split_info = split_folders[info.parts[0]]
        split, role = split_info.split or info.split, split_info.role or info.role
        inner[folder] = PathInfo(info.parts[1:], split, role, info.fold)
    return inner


def _splits_at_end(infos: dict[str, PathInfo]) -> dict[str, PathInfo] | None:
    """For `hat/train`. None unless every path ends in a split folder."""
    tops = {info.parts[0] for info in infos.values() if info.parts}
    if len(_split_folders(tops)) > len(tops) / 2:
        return None
    split_folders = _split_folders({info.parts[-1] for info in infos.values() if info.parts})
    if not all(len(info.parts) > 1 and info.parts[-1] in split_folders for info in infos.values()):
        return None
    return {f: replace(split_folders[p.parts[-1]], parts=p.parts[:-1]) for f, p in infos.items()}


def _splits_in_middle(infos: dict[str, PathInfo]) -> dict[str, PathInfo] | None:
    """For `men/train/shirts`, or `data/train/hat` beside `docs`."""
    children = defaultdict(set)
    for parts in (info.parts for info in infos.values()):
        for depth in range(1, len(parts)):
            children[parts[:depth]].add(parts[depth])
    parents = {}  # of two different split folders or more
    for parent, names in children.items():
        split_folders = _split_folders(names) if len(names) > 1 else {}
        if len(set(split_folders.values())) > 1:
            parents[parent] = split_folders
    if not parents:
        return None
    parsed_folders = dict.fromkeys(infos, PathInfo())
    for folder, info in infos.items():
        parts = info.parts
        for depth in range(1, len(parts)):
            if split_info := parents.get(parts[:depth], {}).get(parts[depth]):
                above = parts[:depth] if len(parents) > 1 else ()
                parsed_folders[folder] = replace(split_info, parts=above + parts[depth + 1 :])
    return parsed_folders


def _without_folds(infos: dict[str, PathInfo]) -> dict[str, PathInfo]:
    """Takes a first part such as `fold_0` or `batch_1` out of the label."""
    if infos and all(len(p.parts) > 1 and _SHARD.fullmatch(p.parts[0]) for p in infos.values()):
        return {folder: replace(info, parts=info.parts[1:]) for folder, info in infos.items()}
    folded = {f: p for f, p in infos.items() if p.parts and _FOLD.fullmatch(p.parts[0])}
    if len({info.parts[0] for info in folded.values()}) < 2:
        return infos
    return infos | {f: replace(p, parts=p.parts[1:], fold=p.parts[0]) for f, p in folded.items()}
