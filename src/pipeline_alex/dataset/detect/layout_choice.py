"""Choosing `index.layout` where both the folders and the tables could give the labels."""

from collections import Counter

from pipeline_alex.dataset.detect.table_search import CandidateTable, TableSearch
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.columns import CATEGORY_HEADERS, PRODUCT_HEADERS, same_partition
from pipeline_alex.dataset.layouts.join_folders import FolderTableJoin, folder_key
from pipeline_alex.dataset.layouts.join_tables import join_tables
from pipeline_alex.dataset.layouts.path_info import is_generic_name, split_named
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion
from pipeline_alex.text import counted


def choose_layout(search: TableSearch) -> str:
    asked, labelled = search.settings.layout, search.labelled
    if asked in ("table", "lists"):
        return asked
    folder_layout = "names" if asked == "names" else "folders"
    if not search.found:
        return folder_layout
    table_layout = "lists" if all(each.source.is_list for each in search.found) else "table"
    has_export = any(each.source.shop for each in search.found)
    if not (search.folders and search.folder_labels) or (has_export and asked == "auto"):
        return table_layout if asked == "auto" else folder_layout
    if not labelled:
        return folder_layout
    is_chosen = search.settings.table or search.settings.columns.get("label")
    if asked == "auto" and (is_chosen or search.kind == "tag" or any(map(_is_known, labelled))):
        return table_layout
    tables = join_tables([each.source for each in search.found], search.finder.root, search.schema)
    overlap = FolderTableJoin(search.folders, tables, search.schema, search.finder.root)
    if asked == "auto" and not _is_of_other_kind(overlap, labelled[0].source.label_key):
        return "folders" if _folders_give_labels(overlap, table_layout) else table_layout
    if asked == "names" or not same_partition(overlap.table_labels, overlap.folder_labels):
        for each in labelled:
            each.chooser.named["label"] = None
            search.read(each)
    return folder_layout


def _is_known(each: CandidateTable) -> bool:
    """Caffe's lists and label files leave no doubt of what they are."""
    source = each.source
    is_caffe = source.is_list and split_named(source.name[:-4])
    return bool(source.format == "label_files" or is_caffe)


def _is_of_other_kind(overlap: FolderTableJoin, header: str) -> bool:
    """Whether the table has the products in folders of classes, or the reverse."""
    pairs = len(set(zip(overlap.folder_labels, overlap.table_labels, strict=True)))
    folders, labels = set(overlap.folder_labels), set(overlap.table_labels)
    if not overlap.both or len(folders) == len(labels):
        return False
    if overlap.schema.is_product_id:
        return header in CATEGORY_HEADERS and pairs == len(folders)
    # Folders of numbers may be shards, but also classes.
    are_shards = all(map(is_generic_name, folders)) and not all(map(str.isdigit, folders))
    return header in PRODUCT_HEADERS and pairs == len(labels) and not are_shards


def _folders_give_labels(overlap: FolderTableJoin, layout: str) -> bool:
    """They do only where the table agrees with them, and is partial or has only numbers."""
    folders, labels = set(overlap.folder_labels), set(overlap.table_labels)
    if not overlap.both:
        rest, lacks_train = overlap.uncovered()
        is_understood = overlap.tables_names(rest) or (overlap.schema.is_product_id and lacks_train)
        used = [entry for entry in overlap.tables.entries if entry.used]
        matters = (lacks_train and any(entry.split for entry in rest)) or len(rest) > len(used)
        if (
            used
            and matters
            and not is_understood
            and not all(is_generic_name(e.label) for e in rest)
        ):
            raise _undecided(overlap, used[0], layout)
        return False
    # As many distinct pairs as labels means that each label lies in one folder, and vice versa.
    pairs = len(set(zip(overlap.folder_labels, overlap.table_labels, strict=True)))
    shared = {folder_key(name.rpartition("/")[2]) for name in folders} & set(
        map(folder_key, labels)
    )
    are_same_words, conflict = len(shared) > len(labels) / 2, _first_clash(overlap)
    covered = len({entry.file for entry in overlap.both}) / len(overlap.by_file)
    if pairs == len(folders) == len(labels) and not (are_same_words and conflict):
        in_these = sum(entry.label in folders for entry in overlap.by_file.values())
        is_partial = covered <= 0.5 or in_these > len(overlap.both)
        return is_partial or (folders != labels and (all(map(str.isdigit, labels)) or not conflict))
    are_codes = (
        overlap.schema.is_product_id and all(map(str.isdigit, folders)) and pairs == len(folders)
    )
    if all(map(is_generic_name, folders)) and not (are_same_words or are_codes):
        return False
    is_finer = pairs == len(labels) and not are_same_words
    is_unrelated = not are_same_words and pairs > len(folders)
    if covered >= 0.5 and (is_finer or is_unrelated or not conflict or _explains_folders(overlap)):
        return False
    raise _undecided(overlap, conflict or overlap.both[0], layout)


def _explains_folders(overlap: FolderTableJoin) -> bool:
    """Whether another column of the tables says what the folders do."""
    both = [entry for entry in overlap.tables.entries if entry.file in overlap.by_file]
    folders = [overlap.by_file[entry.file].label for entry in both]
    return len(set(folders)) > 1 and any(
        same_partition([entry.columns.get(name, "") for entry in both], folders)
        for name in both[0].columns
    )


def _first_clash(overlap: FolderTableJoin) -> Entry | None:
    """An image whose label is not among the names of its folders."""
    for entry, name in zip(overlap.both, overlap.folder_labels, strict=True):
        if entry.label != name and folder_key(entry.label) not in map(
            folder_key, [name, *name.split("/")]
        ):
            return entry
    return None


def _undecided(overlap: FolderTableJoin, example: Entry, layout: str) -> SettingQuestion:
    own = overlap.by_file.get(example.file) or next(iter(overlap.by_file.values()))
    options = []
    for name, parsed, entry in (
        (layout, overlap.tables, example),
        ("folders", overlap.folders, own),
    ):
        sizes = Counter(each.label for each in parsed.entries if each.used)
        hint = (
            f"{parsed.description} gives {counted(sizes.total(), 'image')} of "
            f"{counted(len(sizes), 'label')}, and calls {entry.path} {entry.label!r}"
        )
        options.append(SettingOption("index.layout", name, hint))
    if len(overlap.both) < len(overlap.by_file) / 2:
        options.reverse()
    return SettingQuestion(
        f"images: {overlap.root} can be read in two ways, which disagree.", options
    )
