"""Labels for the tables whose headers alone do not give any."""

from pipeline_alex.config.schema import listed
from pipeline_alex.dataset.detect.headers import examples, option
from pipeline_alex.dataset.detect.label_columns import (
    LABEL_KEY,
    choose_tags,
    describes_only,
    flag_columns,
    is_likely,
    possible_labels,
)
from pipeline_alex.dataset.detect.search import Candidate, Search
from pipeline_alex.dataset.detect.spread import (
    gather_class_lists,
    gather_label_files,
    label_line_by_line,
)
from pipeline_alex.dataset.layouts.columns import Columns, is_flag, same_partition, vector_columns
from pipeline_alex.dataset.layouts.labels import USE_TAG
from pipeline_alex.dataset.question import Option, Question
from pipeline_alex.dataset.tables import Column


def find_labels(search: Search) -> None:
    gather_class_lists(search)
    for each in search.found:
        if each.source.is_list and not each.source.has_labels and "label" not in each.chooser.asked:
            label_line_by_line(search, each)
    gather_label_files(search)
    if "label" not in search.settings.columns:
        unsure = [each for each in search.found if _lacks_label_column(each)]
        unsure.sort(key=lambda each: -each.source.found)
        if search.kind == "tag":
            _find_tags(search, unsure)
        else:
            _find_one_label(search, unsure)
    for each in [each for each in search.found if search.labelled and _is_log(each)]:
        search.found.remove(each)
        search.notes.append(f"{each.source.name} has no labels, so it was not read.")


def _lacks_label_column(each: Candidate) -> bool:
    return "path" in each.chooser.named and "label" not in each.chooser.named


def _is_log(each: Candidate) -> bool:
    """A table that names each image many times, and says nothing of it, lists sales or the like."""
    source = each.source
    says_nothing = not source.has_labels and source.named.keys() <= {"path", "label"}
    return says_nothing and len(source.table.lines) > 1.5 * len({e.file for e in source.entries})


def _label_like_others(search: Search, each: Candidate) -> bool:
    """`val.csv` has its labels where `train.csv` does."""
    if each.source.is_list:
        return False
    for other in search.labelled:
        names = other.chooser.named.get("label")
        if names and all(map(each.chooser.table.headed, listed(names))):
            each.chooser.named["label"] = names
            search.read(each)
            return True
    return False


def _find_tags(search: Search, unsure: list[Candidate]) -> None:
    questions, has_tags = [], bool(search.labelled)
    for each in unsure:
        if _label_like_others(search, each):
            continue
        if has_tags and len(flag_columns(each.chooser)) < 2:
            continue
        columns = Columns(each.chooser.table, each.chooser.named)
        units = columns.group() or columns.all("path")[0]
        if question := choose_tags(each.chooser, units.values):
            questions.append(question)
        search.read(each)
    if questions and not search.labelled:
        raise questions[0]
    # Beside a flag for each tag, a list of one number for each image is another task's.
    if flagged := list(filter(_has_flags, search.labelled)):
        numbered = [each for each in search.labelled if each not in flagged and _has_numbers(each)]
        search.found = [each for each in search.found if each not in numbered]


def _has_flags(each: Candidate) -> bool:
    columns = each.chooser.columns("label")
    return sum(map(is_flag, columns)) > 1 or any(vector_columns(c, of_tags=True) for c in columns)


def _has_numbers(each: Candidate) -> bool:
    columns = each.chooser.columns("label")
    return len(columns) == 1 and all(map(str.isdigit, columns[0].values))


def _find_one_label(search: Search, unsure: list[Candidate]) -> None:
    undecided = []
    for each in unsure:
        if _label_like_others(search, each):
            continue
        possible = possible_labels(each.chooser, search.kind, each.row_is_product)
        likely = [column for column in possible if not describes_only(column)]
        column = _column_of_folders(search, each)
        if column and (search.labelled or likely[:1] in ([], [column])):
            each.chooser.take("label", [column])
            search.read(each)
        elif not _is_like_folders(search, each, likely[:1]):
            undecided.append((each, possible))
    if search.labelled:
        return
    for each, possible in undecided:
        flags = flag_columns(each.chooser)
        if len(flags) > 1 and not search.folder_labels and all(c in flags for c in possible):
            each.chooser.take("label", flags)
            search.read(each)  # this raises the error that suggests the task tag
        elif possible and not (search.folder_labels and each.source.entries[0].split == "test"):
            raise _question(search, each, possible)


def _column_of_folders(search: Search, each: Candidate) -> Column | None:
    """Under any header: a column of the labels that the folders have."""
    labels = set(search.folder_labels.values())
    for column in each.chooser.free():
        found = column.distinct()
        if len(found) > 1 and all(cell in labels and not cell.isdigit() for cell in found):
            return column
    return None


def _is_like_folders(search: Search, each: Candidate, columns: list[Column]) -> bool:
    """Whether one of these columns groups the images as their folders do."""
    entries = each.source.entries
    folders = [search.folder_labels.get(entry.file, "") for entry in entries]
    cells = ([entry.columns.get(column.name, "") for entry in entries] for column in columns)
    return len(set(folders)) < len(folders) and any(same_partition(c, folders) for c in cells)


def _question(search: Search, each: Candidate, possible: list[Column]) -> Question:
    options = [option("label", column) for column in possible]
    folders, best = set(search.folder_labels.values()), possible[0]
    if len(folders) < len(search.folder_labels):
        is_finer = search.kind == "item" and len(best.distinct()) > len(folders)
        is_unlikely = not (is_likely(best, search.kind) or is_finer)
    else:
        is_unlikely = search.kind == "item" and describes_only(best)
    none = Option(LABEL_KEY, None, search.without_labels)
    options = [none, *options] if is_unlikely else [*options, none]
    rest = [
        column for column in each.chooser.free() if column not in possible and any(column.values)
    ]
    shown = "".join(f"  {column.name}: {examples(column)}\n" for column in rest[:12])
    return Question(
        f"{each.chooser.table.path} names the images, but no header says which column is their "
        f"{search.kind}. {shown and 'These seem not to be:'}\n{shown}{USE_TAG}",
        options,
    )
