"""Which columns give the labels: those with known headers, and those that might."""

import re
from collections import Counter
from collections.abc import Sequence

from pipeline_alex.dataset.detect.headers import ColumnChooser, bare_key, examples
from pipeline_alex.dataset.layouts.columns import (
    CATEGORY_HEADERS,
    ITEM_HEADERS,
    MORE_ITEM_HEADERS,
    PRODUCT_HEADERS,
    HeaderKeys,
    flag_splits,
    has_repeats,
    is_flag,
    is_true,
    parse_flag,
    vector_columns,
)
from pipeline_alex.dataset.layouts.finder import looks_like_image
from pipeline_alex.dataset.layouts.label_parser import PLURAL_HEADERS
from pipeline_alex.dataset.layouts.label_schema import LabelKind
from pipeline_alex.dataset.layouts.path_info import words
from pipeline_alex.dataset.layouts.shop_cells import COLOUR
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion
from pipeline_alex.dataset.tables import TableColumn
from pipeline_alex.errors import PipelineError

LABEL_KEY = "index.columns.label"
_LABELS = ("label", "labels", "class", "classname", "target")
_MORE_LABELS = ("classid", "labelid", "labelname", "classlabel", "classes")
# Beside a product's category, its type may be only "storable" or "service", so they rank alike.
_MORE_CATEGORIES = (*CATEGORY_HEADERS[1:], "productcategory", "categid", "categidid", "categidname")
_TRANSLATED = ("kategorie", "catégorie", "categorie", "categoría", "categoria", "kategoria")
_KINDS = (
    ("type", "breed", "species", "diagnosis", "choice", "klasse", "typ", "tipo", "producttypename"),
    ("produkttyp", "family", "rectanglelabels", "taxonomy"),
    ("categories", "kategorien", "catégories", "categorías"),
)
_CODES = ("sku", "artikelnummer", "ugs", "reference", "référence", "referencia", "asin")
_ROW_NAMES = ("id", "listingid", "code", "ean", "gtin", "title", "name", "productname", "titel")
_TAGS = (
    PLURAL_HEADERS,
    ("tag", "label", "class", "classname", "target", "attributelabels", "labelid"),
)
# The first of these that a table has is its label.
_ORDER: dict[LabelKind, tuple[HeaderKeys, ...]] = {
    "item": (ITEM_HEADERS, _LABELS, MORE_ITEM_HEADERS, _MORE_LABELS, _CODES),
    "class": (_LABELS, CATEGORY_HEADERS[:1], _MORE_LABELS, _MORE_CATEGORIES, _TRANSLATED, *_KINDS),
}
LABEL_HEADERS = frozenset(key for order in _ORDER.values() for keys in order for key in keys)
_NO_LABEL = re.compile(
    r"desc(ription)?|beschreibung|notes?|comments?|remarks?|caption|annotat(or|ionid)|leadtime|width|height"
    r"|filesize|bytes|source|attribution|copyright|credits?|licen[cs]e|lizenz"
    r"|photographer?|fot[oó]graf[oi]?|author|autor|creator|uploader|owner"
    r"|quantity|qty|stock|currency(code)?|(customer|user|order|transaction)id|confidence"
    r"|.*(price|preis|date|edat|url)|price.*"
)
# Of a shop's book-keeping, which no photo shows.
_ADMIN = re.compile(
    r"(is|has|product)?(active|aktiv|actif|activo|attivo|actief|enabled|disabled|published|visible"
    r"|visibility|hidden|featured|new|neu|(on)?sale|instock|available|availability|taxable|deleted"
    r"|archived|online(only)?|status|condition|bestseller|discontinued|freeshipping|giftcard"
    r"|requiresshipping|allowpurchases|query|gallery|crowd|warehouse|supplier)"
)
_ATTRIBUTE = re.compile(
    r".*typ|tipo|.*[ck]at[eé]gor|group|.*gruppe$|family|class|index|section|department"
    r"|collection|material|matière|fabric|stoff|tissu|pattern|muster|motif|print|appearance"
    r"|style|stil|shape|form|fit|cut|sleeve|neck|collar|length|closure|finish|texture|gender|sex"
    r"|geschlecht|season|saison|usage|occasion|brand|marke|marque|marca|manufacturer|vendor"
    r"|feature|attr|tag|label|choice|size|year|waterproof|organic"
)
_KIND = re.compile("typ|[ck]at[eé]g|class|klass|label|group|gruppe$|art$|kind|answer|collection")
_CODE = re.compile(
    "(id|nr|no|number|nummer|code|sku|ref|reference|handle|template|modell?|parent)$"
)
_FIGURE = re.compile(r"[\W\d]*(T[\W\d]*Z?)?")  # a number, a sum of money or a date
_LONGEST_VALUE = 80


def choose_label(chooser: ColumnChooser, kind: LabelKind, row_is_product: bool) -> None:
    """Where a header, or the form of the table, leaves no doubt."""
    if "label" in chooser.asked:
        return
    answers = _label_studio_answers(chooser)
    if (kind == "tag" and len(answers) > 1) or len(answers) == 1:
        chooser.take("label", answers)
    elif kind == "tag":
        chooser.one("label", *_TAGS, fits=lambda column: any(column.values))
    else:
        _choose_one_label(chooser, kind, row_is_product)
    if {column.name for column in chooser.table.columns} == {"key", "value"}:  # a JSON object's
        chooser.one("label", ("key", "value"))


def _label_studio_answers(chooser: ColumnChooser) -> list[TableColumn]:
    free = chooser.free()
    if {"annotationid", "annotator"} <= {column.key for column in free}:
        return [c for c in free if c.key != "id" and not _is_no_label(c) and _is_text(c)]
    return [column for column in free if column.name.endswith(".choice")]


def _choose_one_label(chooser: ColumnChooser, kind: LabelKind, row_is_product: bool) -> None:
    rows = sum(map(bool, chooser.columns("path")[0].values))

    def fits(column: TableColumn) -> bool:
        if kind == "class" and bare_key(column) not in _LABELS:
            parent = column.name.rpartition(".")[0]  # `device.type` is not the photo's
            is_foreign = bare_key(column) == "type" and parent and not _ATTRIBUTE.search(parent)
            return len(column.distinct()) > 1 and not is_foreign
        if bare_key(column) not in _CODES:
            return any(column.values)
        # A code of each photo's own labels nothing.
        return sum(map(bool, column.values)) > 0.9 * rows if row_is_product else has_repeats(column)

    endings = tuple(c.key for c in chooser.free() if words(c.name)[-1:] in (["label"], ["labels"]))
    if chooser.one("label", *_ORDER[kind], endings if kind == "class" else (), fits=fits):
        return
    if kind == "item" and row_is_product:
        names = (c for key in _ROW_NAMES for c in chooser.free() if bare_key(c) == key)
        chooser.take("label", [c for c in names if len(c.distinct()) > 0.9 * rows][:1])
    if "label" not in chooser.named:
        flags = flag_columns(chooser)
        if _is_mostly_one_hot(flags):
            chooser.take("label", flags)
    # A label of the other kind will do, if nothing else could be the label.
    others = (
        (CATEGORY_HEADERS[:1], CATEGORY_HEADERS[1:])
        if kind == "item"
        else (ITEM_HEADERS, MORE_ITEM_HEADERS)
    )
    alternatives = [c for c in possible_labels(chooser, kind, False) if not describes_only(c)]
    if kind == "item":
        alternatives = [column for column in alternatives if not _is_attribute_header(column)]
    else:
        alternatives = [
            column
            for column in alternatives
            if _is_text(column) and column.key not in PRODUCT_HEADERS
        ]
    if not alternatives:
        chooser.one("label", *others, fits=fits)
    chooser.one("label", _LABELS)  # one that is yet to be filled in is still the label


def flag_columns(chooser: ColumnChooser) -> list[TableColumn]:
    """The boolean columns that could be labels. `train` is one, unless `test` is there too."""
    flags = [c for c in chooser.free() if is_flag(c) and any(c.values) and not _is_admin(c)]
    split_flags = [column for column in flags if flag_splits(column)]
    if [column.key for column in split_flags] != ["train"]:
        flags = [column for column in flags if column not in split_flags]
    if len(flags) < 2:
        return flags
    for column in chooser.free():  # one mistyped cell must not drop a class unnoticed
        stray = [row for row, cell in enumerate(column.values) if parse_flag(cell) is None]
        zeros = sum(cell[:1] == "0" and parse_flag(cell) is False for cell in column.values)
        if 0 < len(stray) <= max(1, zeros / 20) < zeros:
            raise PipelineError(
                f"{chooser.table.location(stray[0])}: {column.values[stray[0]]!r} in "
                f"{column.name!r} is neither 0 nor 1. Fix it, or list the right columns in "
                f"{LABEL_KEY}."
            )
    return flags


def _is_mostly_one_hot(flags: list[TableColumn]) -> bool:
    rows = zip(*(map(is_true, column.values) for column in flags), strict=True)
    counts = Counter(map(sum, rows))  # of rows, by how many of their flags are true
    return len(flags) > 1 and counts[1] > 0 and counts[0] + counts[1] >= 0.9 * counts.total()


def possible_labels(
    chooser: ColumnChooser, kind: LabelKind, row_is_product: bool
) -> list[TableColumn]:
    """The columns that could be the label whatever their headers, the likeliest first."""
    free = [
        c for c in chooser.free() if not (_is_no_label(c) or _is_admin(c)) and len(c.distinct()) > 1
    ]
    free = [c for c in free if not any(map(looks_like_image, c.values[:10]))]
    found = [
        column for column in free if has_repeats(column) or (kind == "item" and row_is_product)
    ]
    keys = {column.key for column in found}

    def order(column: TableColumn) -> tuple[int, ...]:
        if kind == "item":
            return (
                not is_likely(column, kind),
                _is_attribute_header(column),
                -len(column.distinct()),
            )
        is_other = _is_attribute_header(column) or bool(_CODE.search(column.key))
        is_qualified = f"{column.key}type" in keys  # `dx_type` only says how `dx` was found
        is_unlikely = not (is_likely(column, kind) or is_qualified)
        return not _is_text(column), is_unlikely, is_other, is_flag(column)

    return sorted(found, key=order)


def is_likely(column: TableColumn, kind: LabelKind) -> bool:
    """By its header. It orders the answers to a question, and decides nothing."""
    is_code = bool(_CODE.search(column.key))
    if kind == "item":
        return is_code and not _is_attribute_header(column)
    return bool(_KIND.search(column.key)) and not is_code


def describes_only(column: TableColumn) -> bool:
    """Such as a colour or a brand: seldom the label itself."""
    return _is_attribute_header(column) and not _KIND.search(column.key)


def attribute_columns(chooser: ColumnChooser, units: Sequence[str]) -> list[TableColumn]:
    """Those whose values recur in different products, which `units` name."""

    def recurs(column: TableColumn) -> bool:
        pairs = {
            (unit, value)
            for unit, cell in set(zip(units, column.values, strict=True))
            for value in re.split(r"\s*[|;,]\s*", cell)
            if not _FIGURE.fullmatch(value)
        }
        counts = Counter(value for _, value in pairs)
        if any(len(value) > _LONGEST_VALUE or looks_like_image(value) for value in counts):
            return False
        return len(counts) > 1 and sum(n for n in counts.values() if n > 1) > len(pairs) / 2

    names = (*PRODUCT_HEADERS, "name", "title", "productname", "parent")
    return [c for c in chooser.free() if c.key not in names and not _is_no_label(c) and recurs(c)]


def choose_tags(chooser: ColumnChooser, units: Sequence[str]) -> SettingQuestion | None:
    """Takes boolean columns and known attributes. Returns a question if the choice is unclear.

    `units` names each row's product.
    """
    flags = [column for column in flag_columns(chooser) if column.key != "confidence"]
    attributes = [
        column
        for column in attribute_columns(chooser, units)
        if column not in flags and not _is_admin(column)
    ]
    varied = [column for column in flags if len(set(column.values)) > 1]
    if attributes:
        flags = varied
    elif len(varied) > 1:  # one that is true throughout, such as `version: 1`, is no tag
        flags = [column for column in flags if column in varied or not is_true(column.values[0])]
    known = [column for column in attributes if _is_attribute_header(column)]
    # A shop's bookkeeping flags spell out false. A column of ticks and blanks was typed as labels.
    label_flags = [c for c in flags if _is_attribute_header(c) or all(map(is_true, c.distinct()))]

    def headers(columns: list[TableColumn]) -> list[str]:
        return [column.name for column in chooser.table.columns if column in columns]

    if len(flags) > 1 and (not attributes or (len(flags) > 2 and not known)):
        chooser.take("label", flags)
    elif (known or label_flags) and known == attributes and label_flags == flags:
        chooser.named["label"] = headers(known + flags)
    elif attributes or flags:
        likely = attributes + label_flags or flags
        if len(flags) - len(label_flags) > max(3, 2 * len(attributes)):
            likely = flags
        named_so = [column for column in attributes if words(column.name)[-1:] == ["labels"]]
        choices = [
            named_so,
            likely,
            attributes + flags,
            flags,
            *([column] for column in attributes + flags),
        ]
        hints = {tuple(headers(c)): examples(c[0]) if len(c) == 1 else "" for c in choices if c}
        return SettingQuestion(
            f"{chooser.table.path} names the images, but its headers leave open which columns are "
            "their tags.",
            [SettingOption(LABEL_KEY, list(names), hint) for names, hint in hints.items()],
            takes_several=True,
        )
    else:
        vectors = [c for c in chooser.free() if len(vector_columns(c, of_tags=True)) > 2]
        chooser.one("label", tuple(c.key for c in vectors if len(c.distinct()) > 1))
    return None


def _is_admin(column: TableColumn) -> bool:
    return bool(_ADMIN.fullmatch(bare_key(column)))


def _is_no_label(column: TableColumn) -> bool:
    return bool(_NO_LABEL.fullmatch(bare_key(column)))


def _is_attribute_header(column: TableColumn) -> bool:
    parts = [column.key, *words(column.name)]
    return any(COLOUR.search(word) or _ATTRIBUTE.match(word) for word in parts)


def _is_text(column: TableColumn) -> bool:
    return not all(map(_FIGURE.fullmatch, column.values[:1000]))
