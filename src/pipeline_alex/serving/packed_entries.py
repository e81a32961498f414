"""A project's labelled images as its batches hold them, for a clone that has no raw images."""

import re
from dataclasses import replace

from pipeline_alex.dataset.entry import GALLERY, QUERY, USED, Entry
from pipeline_alex.dataset.filed import FILED
from pipeline_alex.dataset.pins import CORRECTIONS_LOCK, read_pins
from pipeline_alex.dataset.tables import read_table
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import Framing
from pipeline_alex.packing.manifest import MANIFEST
from pipeline_alex.packing.originals import array_content
from pipeline_alex.packing.packed import Packed
from pipeline_alex.workspace import Project

_COPY_OF = re.compile(r"same image as (.+?) in (?:train|val|test)\b")
_ROLES = {"A": QUERY, "B": GALLERY}


def packed_entries(project: Project, framing: Framing) -> tuple[list[Entry], set[str]]:
    """Rows of batch files, with paths from the project; and the contents of the filed photos."""
    data = Packed(project.results("pack"))
    _check_usable(project, data, framing)
    manifest = read_table(data.folder / MANIFEST, lambda cells, _: "status" in cells, "as packed")
    rows = list(
        zip(*map(manifest.cells, ("path", "status", "reason", "label", "variant")), strict=True)
    )
    listed = {path: (label, variant) for path, status, _, label, variant in rows if status == USED}
    entries: dict[str, Entry] = {}
    for split in data.splits:
        folder, columns = split.folder.relative_to(project.root), data.columns(split.name)
        for number, path in enumerate(split.paths):
            # A batch has a test photo's label from before any review.
            label, variant = listed.get(path, (data.names[split.labels[number]], ""))
            entries[path] = Entry(
                str(folder / split.files[split.file_numbers[number]]),
                label,
                split.name,
                variant,
                role=_ROLES.get(split.roles[number], "") if split.directed else "",
                row=int(split.rows[number]),
                content=array_content(split.image(number)),
                scored=bool(split.scored[number]),
                columns={name: own[number] for name, own in columns.items() if own[number]},
            )
    # A photo that several products share is packed once, and belongs to each of them.
    shared = {}
    for _, _, reason, label, variant in rows:
        first = (found := _COPY_OF.match(reason)) and entries.get(found[1])
        if first and label not in ("", first.label):
            shared[first.content, label] = replace(first, label=label, variant=variant, columns={})
    filed = {e.content for path, e in entries.items() if path.startswith(f"{FILED}/")}
    return [*entries.values(), *shared.values()], filed


def _check_usable(project: Project, data: Packed, framing: Framing) -> None:
    if data.framing != framing:
        cause = "the model takes another size than the batches have"
    elif any(pin.is_new for pin in read_pins(project.root / CORRECTIONS_LOCK)):
        cause = "the batches lack the latest answers from review"
    elif not any(map(len, data.splits)):
        cause = "the batches hold no labelled image"
    else:
        return
    raise PipelineError(
        f"there are no raw images at {project.images}, and {cause}. Put the images there. Or run "
        "`dvc repro` and `dvc push` where they are, and then pull."
    )
