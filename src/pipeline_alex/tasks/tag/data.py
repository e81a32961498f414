"""Images are batched as for classifying, and each tag is wanted in every split."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.label_schema import LabelKind
from pipeline_alex.dataset.tags import column_of, label_of, tags_of, unknown_tags_of
from pipeline_alex.errors import PipelineError
from pipeline_alex.tasks.classify.data import ClassifyData
from pipeline_alex.text import counted

MOST_TAGS = 5000
FEW_IMAGES = 10
_SLIPS = 0.02  # a smaller share of images with two values looks like mistakes


def cells_in(answer: str) -> tuple[list[str], set[str]]:
    """Its tags, and the columns that it is about. `colour=` is a blank, and `size=S|M` two tags."""
    tags = tags_of(answer)
    if tags and (first := column_of(tags[0])):
        tags = [tag if column_of(tag) else f"{first}={tag}" for tag in tags]
    return [tag for tag in tags if tag != f"{column_of(tag)}="], set(map(column_of, tags or [""]))


class TagData(ClassifyData):
    label_kind: LabelKind = "tag"

    def names_in(self, label: str) -> list[str]:
        return tags_of(label)

    def strata(self, unit: list[Entry]) -> list[str]:
        return sorted({tag for label in {e.label for e in unit} for tag in tags_of(label)})

    def amended(self, label: str, answer: str) -> str:
        """An answer replaces the cells of the columns that it names, and leaves the others."""
        tags, columns = cells_in(answer)
        return label_of(
            [tag for tag in tags_of(label) if column_of(tag) not in columns] + tags,
            [t for t in unknown_tags_of(label) if column_of(t) not in columns]
            + unknown_tags_of(answer),
        )

    def reverted(self, label: str, answer: str, earlier: str) -> str:
        columns = cells_in(answer)[1]
        yes, unknown = (
            [tag for tag in of(label) if column_of(tag) not in columns]
            + [tag for tag in of(earlier) if column_of(tag) in columns]
            for of in (tags_of, unknown_tags_of)
        )
        return label_of(yes, unknown)

    def renamed(self, label: str, names: Mapping[str, str]) -> str:
        yes, unknown = ([names.get(t, t) for t in of(label)] for of in (tags_of, unknown_tags_of))
        return label_of(yes, unknown)

    def renamed_answer(self, answer: str, names: Mapping[str, str]) -> str:
        tags, columns = cells_in(answer)
        if all(names.get(tag, tag) == tag for tag in tags):
            return answer
        blanks = [f"{column}=" for column in sorted(columns - {"", *map(column_of, tags)})]
        # A tag with no column comes first, or it would be read as a value of the first column.
        cells = sorted([names.get(tag, tag) for tag in tags] + blanks, key=column_of)
        parts = [label_of([cell]) for cell in cells]
        return "|".join(parts + [label_of([], [tag]) for tag in unknown_tags_of(answer)])

    def check_start(self, names: Collection[str]) -> None:
        if len(names) < 2:
            raise PipelineError(
                "images: tagging needs some images that have different tags already. Add a table "
                "with a path column and the tags, and name its columns in index.columns.label."
            )

    def check_split(self, split: str, by_label: Mapping[str, list[Entry]]) -> None:
        tags = {tag for label in by_label for tag in tags_of(label)}
        if not tags or (split == "train" and len(by_label) < 2):
            images = sum(map(len, by_label.values()))
            raise PipelineError(
                f"images: too few images to split. {split} has {counted(images, 'image')} with "
                f"{counted(len(tags), 'tag')}. Tagging needs images that differ in their tags, and "
                "a tag that three different products have."
            )
        if len(tags) > MOST_TAGS:
            column, count = Counter(map(column_of, tags)).most_common(1)[0]
            most = f", {count:,} of them in {column!r}" if column else ""
            raise PipelineError(
                f"images: {split} has {len(tags):,} tags{most}, which is over the limit of "
                f"{MOST_TAGS:,}. Name fewer columns in index.columns.label, or drop rare tags."
            )

    def label_findings(
        self, sizes: Mapping[str, int], splits: Mapping[str, set[str]]
    ) -> dict[str, list[str]]:
        images, filled, doubled = Counter[str](), Counter[str](), Counter[str]()
        found_in: dict[str, set[str]] = defaultdict(set)
        for label, size in sizes.items():
            for tag in (own := tags_of(label)):
                images[tag] += size
                found_in[tag] |= splits[label]
            for column, values in Counter(map(column_of, own)).items():
                filled[column] += size
                doubled[column] += size * (values > 1)
        tags, values_in = sorted(images), Counter(map(column_of, images))
        return {
            f"rare tags, of fewer than {FEW_IMAGES} images": [
                f"{tag} ({images[tag]})" for tag in tags if images[tag] < FEW_IMAGES
            ],
            "tags with no training image": [tag for tag in tags if "train" not in found_in[tag]],
            "tags that every image will get, since a blank cell is unknown and not a no": [
                tag for tag in tags if column_of(tag) and values_in[column_of(tag)] == 1
            ],
            "columns that would get exactly one answer, but for a few images with two values": [
                f"{column} ({counted(count, 'image')})"
                for column, count in doubled.items()
                if column and 0 < count < _SLIPS * filled[column]
            ],
        }
