"""A model for commands that embed a few images, and so spend their time starting.

Importing transformers and timm, and building their networks, takes most of that time. A trace of
the network needs torch alone, so one is kept in the user's cache folder.
"""

import warnings
import zipfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from pipeline_alex.files import cache_folder, digest, replacing
from pipeline_alex.inference.model import Forward, Model
from pipeline_alex.machine import library_versions
from pipeline_alex.models.weights import probe_images

_FEW = 32  # images. A trace takes one at a time, so for more the network is worth building.
_KEPT = 3  # traces, each as large as its model
_TOLERANCE = 1e-5
_SLOW_TO_BUILD = {"timm", "transformers"}


class TracedModel(Model):
    _embedded = 0

    def _start(self) -> None:
        kinds = {tower.encoder.kind for tower in self.spec.towers}
        # An encoder of the user's own can change while its model stays the same.
        suits = kinds <= _SLOW_TO_BUILD and self.hardware.device.type == "cpu"
        self._trace_path = None
        if suits and self.digest:
            name = digest([self.digest, library_versions()])
            self._trace_path = cache_folder() / "traces" / f"{name}.zip"
        if self._trace is None:
            super()._start()
            if self._trace_path:
                with suppress(Exception):  # torch may not trace it, and then only time is lost
                    self._save_trace(self._trace_path)

    def embedder(self) -> Forward:
        def embed(pixels: Tensor) -> Tensor:
            self._embedded += len(pixels)
            if self._trace is None or self._embedded > _FEW:
                return Model.embedder(self)(pixels)
            with torch.jit.optimized_execution(False):  # which would take longer than it saves
                return torch.cat([self._trace(image) for image in pixels.split(1)])

        return embed

    @cached_property
    def _trace(self) -> Forward | None:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # as above
            if self._trace_path:
                with zipfile.ZipFile(self._trace_path) as archive:
                    return None if archive.testzip() else torch.jit.load(self._trace_path)
        return None

    @torch.no_grad()
    def _save_trace(self, path: Path) -> None:
        embedder, (first, second) = Model.embedder(self), probe_images(self.size, 2).split(1)
        with replacing(path) as partial, warnings.catch_warnings(action="ignore"):
            trace = torch.jit.trace(embedder, first, check_trace=False)
            torch.testing.assert_close(trace(second), embedder(second), atol=_TOLERANCE, rtol=0)
            trace.save(partial)
        for old in sorted(path.parent.glob("*.zip"), key=lambda p: p.stat().st_mtime)[:-_KEPT]:
            old.unlink()
