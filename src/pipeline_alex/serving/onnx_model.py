"""A release's model, run by ONNX Runtime."""

from functools import cached_property
from pathlib import Path

import numpy as np
import onnxruntime

from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import Pixels
from pipeline_alex.machine import usable_cores
from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.matching.photos import Photos
from pipeline_alex.metrics.arrays import Floats
from pipeline_alex.packing.originals import array_content
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.release import MANIFEST, Release, checked_file
from pipeline_alex.tasks.tag.thresholds import TagThresholds

IMAGES, EMBEDDINGS, PROBABILITIES = "images", "embeddings", "probabilities"


class OnnxModel(Model):
    is_release = True

    def __init__(self, folder: Path, device: str = "auto") -> None:
        if device not in ("auto", "cpu"):
            raise PipelineError(
                f"{folder} is a release, which runs on the CPU. Give the device auto or cpu."
            )
        self.path, self.file = folder, folder.absolute() / MANIFEST
        self.stamp = stamp(self.file)
        self.release = Release.read(folder)
        model = self.release.model
        self.task, self.classes, self.framing = model.task, model.classes, model.framing
        self.batch_size, self.calibration = model.batch_size, model.calibration
        self.matching = self.tag_rule = None
        if model.task == "match" and model.calibration:
            self.matching = MatchCalibration.from_stored(model.calibration, self.file)
        if model.task == "tag" and model.calibration:
            rule = {k: v for k, v in model.calibration.items() if k in TagThresholds.model_fields}
            self.tag_rule = TagThresholds.from_stored(rule, self.file)
        self._session = open_session(checked_file(folder, model.onnx_file))

    @cached_property
    def digest(self) -> str | None:
        return self.release.model.digest

    @property
    def name(self) -> str:
        return self.release.name

    def embed_pixels(self, images: list[Pixels]) -> Floats:
        return self._session.run([EMBEDDINGS], {IMAGES: np.stack(images)})[0]

    def outputs_of_pixels(self, images: list[Pixels]) -> Floats:
        output = PROBABILITIES if self.classes else EMBEDDINGS
        return self._session.run([output], {IMAGES: np.stack(images)})[0]

    def embed_known_pixels(self, images: list[Pixels]) -> Floats:
        keys, known = list(map(array_content, images)), self._catalogued
        new = {key: image for key, image in zip(keys, images, strict=True) if key not in known}
        embedded = dict(zip(new, self.embed_pixels([*new.values()]), strict=True)) if new else {}
        return np.stack([embedded[key] if key in embedded else known[key] for key in keys])

    @cached_property
    def _catalogued(self) -> dict[str, Floats]:
        """The embeddings of the release's own catalogue."""
        folder = self.file.parent
        try:
            keys, records = self.release.entries(folder).pixels, self.release.records(folder)
        except PipelineError:  # a newer release has replaced them
            return {}
        return dict(zip(keys, Photos.from_records(records).embeddings, strict=True))


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()  # it would count the host's, in a container too
    # Or its threads keep the cores busy while the next photos are decoded and searched for.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
