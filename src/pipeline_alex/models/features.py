"""A network's features for images. They are cached, by each image's pixels."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.console import Progress
from pipeline_alex.dataset.entry import UNLABELLED
from pipeline_alex.files import digest
from pipeline_alex.images.decode import Pixels
from pipeline_alex.models.device import Hardware
from pipeline_alex.models.encode import LoadImages, chunk_size, chunks, collected, encode, forward
from pipeline_alex.models.feature_store import FeatureStore, code_version, image_key
from pipeline_alex.models.network import Network
from pipeline_alex.models.tensor_files import Damaged, read_tensors, write_tensors
from pipeline_alex.models.tower import Tower, centre
from pipeline_alex.models.transfer import prefetch
from pipeline_alex.models.weights import fixed_images, weights_digest
from pipeline_alex.packing.packed import Split
from pipeline_alex.records import Record

Block = list[Tensor]  # a matrix of some images' features for each feature source
Result = TypeVar("Result", bound=Record)
_BLOCK_IMAGES = 256  # fixed across devices, because the size of a block affects rounding
_FITTED_ON = ("train", UNLABELLED)


@dataclass(frozen=True)
class LooseImages:
    """Images in memory, to be read as a `Split` is."""

    name: str
    images: Sequence[Pixels]

    def image(self, row: int) -> Pixels:
        return self.images[row]

    def take(self, rows: Sequence[int]) -> Pixels:
        return np.stack([self.images[row] for row in rows])


@dataclass(frozen=True)
class TowerPass:
    """One tower over uint8 pixels, giving its feature sources side by side."""

    tower: Tower
    mirror_average: bool
    hardware: Hardware
    half: bool  # stored as float16, and computed in bfloat16 if the hardware is set to that

    def __call__(self, pixels: Tensor) -> Tensor:
        images = self.tower.normalised(centre(pixels, self.tower.crop))
        with self.hardware.autocast() if self.half else nullcontext():
            features = torch.cat(self.tower(images, self.mirror_average), 1)
        return features.half() if self.half else features

    def encode(self, load: LoadImages, rows: Sequence[int], chunk: int | None = None) -> Block:
        device = self.hardware.device
        chunk = chunk or chunk_size(self.tower.input_size, device)
        if device.type == "cuda":  # the packed images lie there too
            chunk = min(chunk, chunk_size(self.tower.size, device))
        return list(encode(self, load, rows, device, chunk).split(self.tower.widths, dim=1))

    @cached_property
    def keys(self) -> list[str]:
        """For each source, a hash of its weights and of what it gives for a fixed image.

        That output stands for the code, the libraries and the device, so no version is needed.
        """
        tower, encoder = self.tower, self.tower.encoder
        outputs = self.encode(lambda _: fixed_images(tower.size).numpy(), [0], chunk=1)
        settings = [
            self.mirror_average,
            tower.crop,
            tower.spec.replace(layers=[], cut=False).stored(),
        ]
        last = max(layer or 0 for layer in tower.layers) if tower.spec.cut else None
        keys = []
        for layer, output in zip(tower.layers, outputs, strict=True):
            # Later layers are no part of a feature map, whether or not they have been cut off.
            used = encoder if layer is None or layer == last else encoder.cut_after(layer)
            tensors = {"offset": tower.offset, "output": output} | used.state_dict()
            keys.append(digest([settings, layer, weights_digest(tensors)]))
        return keys


@dataclass
class FeatureCache:
    hardware: Hardware
    store: FeatureStore = field(default_factory=FeatureStore)

    def features(
        self, network: Network, split: Split, sample_size: int | None = None
    ) -> Iterator[Block]:
        """Of the split's first `split.count(sample_size)` images."""
        return self.features_of_rows(network, split, range(split.count(sample_size)))

    def features_of_rows(
        self, network: Network, split: Split | LooseImages, rows: Sequence[int]
    ) -> Iterator[Block]:
        # Half is enough to fit on. What is scored and calibrated is computed as inference will.
        passes = self._passes(network, half=split.name in _FITTED_ON)
        # Enough images at a time that few cores wait for the last pass.
        group_size = _BLOCK_IMAGES * max(2, torch.get_num_threads() // 2)
        groups = (
            (group, [image_key(split.image(row)) for row in group])
            for group in chunks(rows, group_size)
        )
        with (
            Progress(f"features of {split.name}", len(rows)) as progress,
            closing(prefetch(groups)) as hashed,
        ):
            for group, images in hashed:
                sources, was_stored = [], True
                for each in passes:
                    own, missing = self._read_or_encode(each, split.take, group, images)
                    sources += own
                    was_stored &= not missing
                (progress.skip if was_stored else progress.advance)(len(group))
                for block in zip(*(source.split(_BLOCK_IMAGES) for source in sources), strict=True):
                    yield [source.float() for source in block]

    def projected(self, network: Network, split: Split, sample_size: int | None = None) -> Tensor:
        """What the head is given, for each image."""
        blocks = self.features(network, split, sample_size)
        return collected(self._apply(network.projection, blocks), split.count(sample_size))

    def outputs(
        self,
        network: Network,
        split: Split | LooseImages,
        rows: Sequence[int],
        head: Callable[[Tensor], Tensor] | None = None,
    ) -> Iterator[Tensor]:
        """What the network's head, or else `head`, gives. A block of images at a time."""
        blocks = self.features_of_rows(network, split, rows)
        return self._apply(head or network.from_features, blocks)

    def reader(self, network: Network) -> Callable[[Pixels], Tensor]:
        """Gives features at whatever precision they are cached in, and encodes any others."""
        exact = self._passes(network, half=False)
        halves = (
            replace(self, hardware=replace(self.hardware, bfloat16=on))._passes(network, half=True)
            for on in {False, self.hardware.bfloat16}
        )
        passes_by_tower = list(zip(exact, *halves, strict=True))

        def read(pixels: Pixels) -> Tensor:
            images = list(map(image_key, pixels))
            return torch.cat([self._read_any(ways, pixels, images) for ways in passes_by_tower], 1)

        return read

    def memoised(
        self,
        kind: type[Result],
        inputs: object,
        compute: Callable[[], Result],
        *,
        reuse: bool = True,
    ) -> Result:
        """A result that follows from `inputs` and this package's code, such as a fitted head."""
        how = [code_version(), str(self.hardware), torch.get_num_threads()]
        path = self.store.folder / f"{digest([how, inputs])}.pt"
        if reuse:
            with suppress(Damaged, OSError):
                os.utime(path)
                return kind.model_validate(read_tensors(path, set()))
        result = compute()
        self.store.write(
            path, lambda: write_tensors(path, result.model_dump(exclude_defaults=True))
        )
        return result

    def _passes(self, network: Network, half: bool) -> list[TowerPass]:
        """Only features that are L2-normalised are sure to fit the range of float16."""
        return [
            TowerPass(tower, network.spec.mirror_average, self.hardware, half and tower.spec.unit)
            for tower in network.eval().each_tower
        ]

    @torch.no_grad()
    def _apply(
        self, layers: Callable[[Tensor], Tensor], blocks: Iterator[Block]
    ) -> Iterator[Tensor]:
        for block in blocks:
            yield layers(torch.cat(block, dim=1).to(self.hardware.device)).cpu()

    def _read(self, each: TowerPass, images: list[int]) -> tuple[Block, list[int]]:
        """The stored features, and the rows of them that are missing."""
        sources, is_stored = [], np.ones(len(images), bool)
        for key, width in zip(each.keys, each.tower.widths, strict=True):
            has_source, rows = self.store.read(key, images)
            is_stored &= has_source
            if rows is None:
                rows = np.empty((len(images), width), np.float16 if each.half else np.float32)
            sources.append(torch.from_numpy(rows))
        return sources, np.flatnonzero(~is_stored).tolist()

    def _read_or_encode(
        self, each: TowerPass, load: LoadImages, rows: Sequence[int], images: list[int]
    ) -> tuple[Block, int]:
        """The features, and how many images had to be encoded."""
        if each.tower.spec.encoder.kind == "built-in":  # small, and new with every run
            return each.encode(load, rows), len(rows)
        sources, missing = self._read(each, images)
        if missing:
            encoded = each.encode(load, [rows[n] for n in missing])
            for key, source, new in zip(each.keys, sources, encoded, strict=True):
                source[missing] = new
                self.store.add(key, [images[n] for n in missing], new.numpy())
        return sources, len(missing)

    def _read_any(self, ways: Sequence[TowerPass], pixels: Pixels, images: list[int]) -> Tensor:
        features, missing = (
            torch.empty(len(images), sum(ways[0].tower.widths)),
            np.arange(len(images)),
        )
        for way in ways:
            if len(missing):
                sources, still_missing = self._read(way, [images[row] for row in missing])
                features[missing] = torch.cat(sources, dim=1).float()
                missing = missing[still_missing]
        if len(missing):
            features[missing] = forward(ways[0], pixels[missing], self.hardware.device)
        return features
