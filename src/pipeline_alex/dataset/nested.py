"""JSON and XML documents as flat records. A nested field gets a dotted name."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element

from pipeline_alex.dataset.walk import has_image_suffix

Fields = dict[str, Any]
COCO_BOX = ("bbox_x", "bbox_y", "bbox_w", "bbox_h")
# An object with one of these stands for that field, as Hugging Face's {bytes, path} does.
_WRAPPED = ("path", "src", "choices", "value")
_NAMING = ("name", "key", "trait_type")  # beside "value", they say what it is the value of
_DEEPEST_LIST = 3


def parsed_cell(cell: str) -> Any:
    """The object, or list of objects, that a cell holds as JSON or as Python prints it."""
    if cell.startswith(("{", "[{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
    return None


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from leaves(name, item)
    elif not isinstance(value, dict):
        yield name, value
    elif (key := next((key for key in _WRAPPED if key in value), None)) is None:
        for key, item in value.items():
            yield from leaves(f"{name}.{key}", item)
    elif key == "value" and (own := [value[k] for k in _NAMING if isinstance(value.get(k), str)]):
        yield from leaves(f"{name}.{own[0]}", value[key])
    else:
        yield from leaves(name, value[key])


def from_xml(element: Element) -> Any:
    """Tags lose their namespaces, and one that repeats gives a list."""
    fields = defaultdict(list, {name: [value] for name, value in element.attrib.items()})
    for child in element:
        fields[child.tag.rpartition("}")[2]].append(from_xml(child))
    text = (element.text or "").strip()
    if not fields or (text and not len(element)):
        return text
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}


def records_of(document: Any) -> list[Fields]:
    records = _of_object(document) if isinstance(document, dict) else document
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError("it is not a list of records")
    return [row for record in records for row in _rows_of(record)]


def _of_object(whole: Fields) -> list[Fields]:
    images, values = whole.get("images"), list(whole.values())
    if _are_records(images) and {"id", "file_name"} <= whole["images"][0].keys():
        return _coco(whole)
    if _are_records(images) and _are_records(whole.get("annotations")):
        return _joined(whole["images"], whole["annotations"])
    if any(map(has_image_suffix, whole)):
        return [
            {"path": name} | (about if isinstance(about, dict) else {"label": about})
            for name, about in whole.items()
        ]
    if isinstance(whole.get("labels"), dict):  # FiftyOne
        names = dict(enumerate(whole.get("classes") or ()))
        return [
            {"path": name, "label": [names.get(one, one) for _, one in leaves("", label)]}
            for name, label in whole["labels"].items()
        ]
    if len(values) > 1 and all(map(_are_records, values)) and _are_alike([v[0] for v in values]):
        return [{"key": key} | record for key, records in whole.items() for record in records]
    if len(values) > 1 and all(isinstance(v, dict) for v in values) and _are_alike(values):
        return [{"key": key} | record for key, record in whole.items()]
    if records := _longest_list(whole, _DEEPEST_LIST):
        return records
    if any(isinstance(value, str) and has_image_suffix(value) for value in values[:3]):
        return [whole]
    # A list of images for each class, or the labels of each id
    return [{"key": key, "value": one} for key in whole for _, one in leaves("", whole[key])]


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _are_alike(records: list[Fields]) -> bool:
    return all(record.keys() == records[0].keys() for record in records)


def _longest_list(value: Any, depth: int) -> list[Fields]:
    if not isinstance(value, dict) or not depth:
        return value if _are_records(value) else []
    return max((_longest_list(item, depth - 1) for item in value.values()), key=len, default=[])


def _coco(whole: Fields) -> list[Fields]:
    files = {image["id"]: image["file_name"] for image in whole["images"]}
    names = {category["id"]: category["name"] for category in whole.get("categories", ())}
    return [
        {"file_name": files[found["image_id"]], "label": names[found["category_id"]]}
        | dict(zip(COCO_BOX, found.get("bbox") or (), strict=False))
        for found in whole.get("annotations", ())
    ] or whole["images"]


def _joined(images: list[Fields], annotations: list[Fields]) -> list[Fields]:
    """By the id that both have, as in iMaterialist's files."""
    theirs = next((key for key in annotations[0] if key.lower() in ("image_id", "imageid")), "id")
    by_id = {image[theirs if theirs in image else "id"]: image for image in images}
    return [found | by_id[found[theirs]] for found in annotations]


def _rows_of(record: Fields) -> list[Fields]:
    """Hugging Face lists an image's boxes and their classes under `objects`."""
    if isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
        return _label_studio(record)
    if not isinstance(objects := record.get("objects"), dict) or not objects.get("bbox"):
        return [record]
    labels = objects.get("category") or objects.get("categories") or objects["label"]
    return [
        record | {"label": label} | dict(zip(COCO_BOX, box, strict=True))
        for label, box in zip(labels, objects["bbox"], strict=True)
    ]


def _label_studio(task: Fields) -> list[Fields]:
    """The ground truth, or else the last annotation. A model's predictions are no labels."""
    done = [found for found in task["annotations"] if not found.get("was_cancelled")]
    done.sort(key=lambda found: bool(found.get("ground_truth")))
    answers, boxes = {}, []
    for result in done[-1].get("result", ()) if done else ():
        value = result.get("value", {})
        if "choices" in value:
            answers[result.get("from_name", "choice")] = value["choices"]
        elif "taxonomy" in value:
            answers[result.get("from_name", "choice")] = ["/".join(p) for p in value["taxonomy"]]
        elif "rectanglelabels" in value:  # in percent
            shares = {side: value[side] / 100 for side in ("x", "y", "width", "height")}
            box = dict(zip(("left", "top", "width", "height"), shares.values(), strict=True))
            boxes.append({"label": value["rectanglelabels"], **box})
    row = task["data"] | {f"{name}.choice": found for name, found in answers.items()}
    return [row | box for box in boxes] or [row]
