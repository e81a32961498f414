"""Labels for the tables whose headers alone do not give any."""

from pipeline_alex.config.schema import listed
from pipeline_alex.dataset.detect.external_labels import (
    gather_class_lists,
    gather_label_files,
    label_line_by_line,
)
from pipeline_alex.dataset.detect.headers import examples, option
from pipeline_alex.dataset.detect.label_columns import (
    LABEL_KEY,
    choose_tags,
    describes_only,
    flag_columns,
    is_likely,
    possible_labels,
)
from pipeline_alex.dataset.detect.table_search import CandidateTable, TableSearch
from pipeline_alex.dataset.layouts.columns import ColumnMap, is_flag, same_partition, vector_columns
from pipeline_alex.dataset.layouts.label_parser import USE_TAG
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion
from pipeline_alex.dataset.tables import TableColumn


def find_labels(search: TableSearch) -> None:
    gather_class_lists(search)
    for candidate in search.found:
        if (
            candidate.source.is_list
            and not candidate.source.has_labels
            and "label" not in candidate.chooser.asked
        ):
            label_line_by_line(search, candidate)
    gather_label_files(search)
    if "label" not in search.settings.columns:
        unsure = [candidate for candidate in search.found if _lacks_label_column(candidate)]
        unsure.sort(key=lambda candidate: -candidate.source.found)
        if search.kind == "tag":
            _find_tags(search, unsure)
        else:
            _find_one_label(search, unsure)
    for candidate in [
        candidate for candidate in search.found if search.labelled and _is_event_log(candidate)
    ]:
        search.found.remove(candidate)
        search.notes.append(f"{candidate.source.name} has no labels, so it was not read.")


def _lacks_label_column(candidate: CandidateTable) -> bool:
    return "path" in candidate.chooser.named and "label" not in candidate.chooser.named


def _is_event_log(candidate: CandidateTable) -> bool:
    """A table that names each image many times, and says nothing of it, lists sales or the like."""
    source = candidate.source
    says_nothing = not source.has_labels and source.named.keys() <= {"path", "label"}
    return says_nothing and len(source.table.lines) > 1.5 * len({e.file for e in source.entries})


def _label_like_others(search: TableSearch, candidate: CandidateTable) -> bool:
    """`val.csv` has its labels where `train.csv` does."""
    if candidate.source.is_list:
        return False
    for other in search.labelled:
        names = other.chooser.named.get("label")
        if names and all(map(candidate.chooser.table.by_header, listed(names))):
            candidate.chooser.named["label"] = names
            search.read(candidate)
            return True
    return False


def _find_tags(search: TableSearch, unsure: list[CandidateTable]) -> None:
    questions, has_tags = [], bool(search.labelled)
    for candidate in unsure:
        if _label_like_others(search, candidate):
            continue
        if has_tags and len(flag_columns(candidate.chooser)) < 2:
            continue
        columns = ColumnMap(candidate.chooser.table, candidate.chooser.named)
        units = columns.group() or columns.all("path")[0]
        if question := choose_tags(candidate.chooser, units.values):
            questions.append(question)
        search.read(candidate)
    if questions and not search.labelled:
        raise questions[0]
    # Beside a flag for each tag, a list of one number for each image is another task's.
    if flagged := list(filter(_has_flags, search.labelled)):
        numbered = [
            candidate
            for candidate in search.labelled
            if candidate not in flagged and _has_numbers(candidate)
        ]
        search.found = [candidate for candidate in search.found if candidate not in numbered]


def _has_flags(candidate: CandidateTable) -> bool:
    columns = candidate.chooser.columns("label")
    return sum(map(is_flag, columns)) > 1 or any(vector_columns(c, of_tags=True) for c in columns)


def _has_numbers(candidate: CandidateTable) -> bool:
    columns = candidate.chooser.columns("label")
    return len(columns) == 1 and all(map(str.isdigit, columns[0].values))


def _find_one_label(search: TableSearch, unsure: list[CandidateTable]) -> None:
    undecided = []
    for candidate in unsure:
        if _label_like_others(search, candidate):
            continue
        possible = possible_labels(candidate.chooser, search.kind, candidate.row_is_product)
        likely = [column for column in possible if not describes_only(column)]
        column = _column_of_folders(search, candidate)
        if column and (search.labelled or likely[:1] in ([], [column])):
            candidate.chooser.take("label", [column])
            search.read(candidate)
        elif not _is_like_folders(search, candidate, likely[:1]):
            undecided.append((candidate, possible))
    if search.labelled:
        return
    for candidate, possible in undecided:
        flags = flag_columns(candidate.chooser)
        if len(flags) > 1 and not search.folder_labels and all(c in flags for c in possible):
            candidate.chooser.take("label", flags)
            search.read(candidate)  # this raises the error that suggests the task tag
        elif possible and not (
            search.folder_labels and candidate.source.entries[0].split == "test"
        ):
            raise _question(search, candidate, possible)


def _column_of_folders(search: TableSearch, candidate: CandidateTable) -> TableColumn | None:
    """Under any header: a column of the labels that the folders have."""
    labels = set(search.folder_labels.values())
    for column in candidate.chooser.free():
        found = column.distinct()
        if len(found) > 1 and all(cell in labels and not cell.isdigit() for cell in found):
            return column
    return None


def _is_like_folders(
    search: TableSearch, candidate: CandidateTable, columns: list[TableColumn]
) -> bool:
    """Whether one of these columns groups the images as their folders do."""
    entries = candidate.source.entries
    folders = [search.folder_labels.get(entry.file, "") for entry in entries]
    cells = ([entry.columns.get(column.name, "") for entry in entries] for column in columns)
    return len(set(folders)) < len(folders) and any(same_partition(c, folders) for c in cells)


def _question(
    search: TableSearch, candidate: CandidateTable, possible: list[TableColumn]
) -> SettingQuestion:
    options = [option("label", column) for column in possible]
    folders, best = set(search.folder_labels.values()), possible[0]
    if len(folders) < len(search.folder_labels):
        is_finer = search.kind == "item" and len(best.distinct()) > len(folders)
        is_unlikely = not (is_likely(best, search.kind) or is_finer)
    else:
        is_unlikely = search.kind == "item" and describes_only(best)
    none = SettingOption(LABEL_KEY, None, search.without_labels)
    options = [none, *options] if is_unlikely else [*options, none]
    rest = [
        column
        for column in candidate.chooser.free()
        if column not in possible and any(column.values)
    ]
    shown = "".join(f"  {column.name}: {examples(column)}\n" for column in rest[:12])
    return SettingQuestion(
        f"{candidate.chooser.table.path} names the images, but no header says which column is "
        f"their {search.kind}. {shown and 'These seem not to be:'}\n{shown}{USE_TAG}",
        options,
    )
