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
    """They do only where the table agrees with them, and is partial or has only numbers.

    Raises a question where the two disagree and neither is clearly meant.
    """
    if not overlap.both:
        _check_folders_are_explained(overlap, layout)
        return False
    folders, labels = set(overlap.folder_labels), set(overlap.table_labels)
    pairs = set(zip(overlap.folder_labels, overlap.table_labels, strict=True))
    is_one_label_per_folder = len(pairs) == len(folders)
    is_one_folder_per_label = len(pairs) == len(labels)
    folder_names = {folder_key(folder.rpartition("/")[2]) for folder in folders}
    are_same_words = len(folder_names.intersection(map(folder_key, labels))) > len(labels) / 2
    conflict = _first_conflict(overlap)
    covered = len({entry.file for entry in overlap.both}) / len(overlap.by_file)

    if is_one_label_per_folder and is_one_folder_per_label and not (are_same_words and conflict):
        in_these_folders = sum(entry.label in folders for entry in overlap.by_file.values())
        is_table_partial = covered <= 0.5 or in_these_folders > len(overlap.both)
        are_folders_better_names = all(map(str.isdigit, labels)) or not conflict
        return is_table_partial or (folders != labels and are_folders_better_names)

    are_numbers = all(map(str.isdigit, folders))
    are_product_codes = overlap.schema.is_product_id and are_numbers and is_one_label_per_folder
    if all(map(is_generic_name, folders)) and not (are_same_words or are_product_codes):
        return False  # the folders are only storage
    is_finer = is_one_folder_per_label and not are_same_words
    is_unrelated = not is_one_label_per_folder and not are_same_words
    if covered >= 0.5 and (is_finer or is_unrelated or not conflict or _explains_folders(overlap)):
        return False
    raise _undecided(overlap, conflict or overlap.both[0], layout)


def _check_folders_are_explained(overlap: FolderTableJoin, layout: str) -> None:
    """For tables that name none of the folders' images: ask before leaving many of those out."""
    rest, lacks_train = overlap.uncovered()
    in_tables = [entry for entry in overlap.tables.entries if entry.used]
    are_needed = lacks_train and any(entry.split for entry in rest)
    if not in_tables or not (are_needed or len(rest) > len(in_tables)):
        return
    can_be_joined = overlap.tables_names(rest) or (overlap.schema.is_product_id and lacks_train)
    if not (can_be_joined or all(is_generic_name(entry.label) for entry in rest)):
        raise _undecided(overlap, in_tables[0], layout)


def _explains_folders(overlap: FolderTableJoin) -> bool:
    """Whether another column of the tables says what the folders do."""
    both = [entry for entry in overlap.tables.entries if entry.file in overlap.by_file]
    folders = [overlap.by_file[entry.file].label for entry in both]
    return len(set(folders)) > 1 and any(
        same_partition([entry.columns.get(name, "") for entry in both], folders)
        for name in both[0].columns
    )


def _first_conflict(overlap: FolderTableJoin) -> Entry | None:
    """An image whose label is not among the names of its folders."""
    for entry, folder in zip(overlap.both, overlap.folder_labels, strict=True):
        names = map(folder_key, [folder, *folder.split("/")])
        if entry.label != folder and folder_key(entry.label) not in names:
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
