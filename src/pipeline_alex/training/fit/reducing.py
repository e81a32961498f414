"""The images' features as a fit reads them: mixed, centred and cut down."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.files import digest, write_array
from pipeline_alex.models.features import FeatureCache, code_version
from pipeline_alex.models.network import Network
from pipeline_alex.models.projection import Mix, Shape
from pipeline_alex.models.spec import NetworkSpec
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.training.fit.basis import Basis, bases_of, reduced
from pipeline_alex.training.fit.mixing import mixed, mixes_of
from pipeline_alex.training.fit.validation import lacks_val
from pipeline_alex.training.fit.views import views_of

# That a wide view's principal components come from. Mixing has done half of that work.
_BASIS_IMAGES, _MIXED_BASIS_IMAGES = 4000, 2000
_KEPT = "reduced"


@dataclass(frozen=True)
class Reduced:
    mixes: list[nn.Module]
    bases: list[Basis]
    views: dict[str, list[Tensor]]  # of each split's first images

    @property
    def widths(self) -> list[int]:
        return [basis.components.shape[1] for basis in self.bases]

    def joined(self, split: str) -> Tensor:
        views = self.views.get(split)
        return torch.cat(views, dim=1) if views else torch.empty(0, sum(self.widths))


def reduce(network: Network, data: Packed, cache: FeatureCache, settings: TrainSettings) -> Reduced:
    """Of train and the unlabelled, up to `fit_images` each, and of val."""
    most, is_first = settings.fit_images, lacks_val(data, settings)
    learnt = [data["train"], *[data.unlabelled] * data.learns_from_unlabelled]
    learnt = [split for split in learnt if len(split)] or [data["val"]]
    mixes: list[nn.Module] = [nn.Identity() for _ in views_of(network)]
    if not is_first:
        mixes = mixes_of(network, data["train"], cache, most)

    def views(split: Split, sample_size: int | None) -> Iterator[list[Tensor]]:
        return mixed(cache.views(network, split, sample_size), mixes)

    first = min(
        most, _MIXED_BASIS_IMAGES if is_first or any(mixed_shapes(mixes)) else _BASIS_IMAGES
    )
    share = first / sum(map(len, learnt))
    bases = bases_of(batch for s in learnt for batch in views(s, max(1, round(share * len(s)))))
    if any(mixed_shapes(mixes)):
        bases = [basis.filled() for basis in bases]
    sizes = dict.fromkeys(learnt, most) | {data["val"]: None}
    each = {s.name: reduced(views(s, size), bases) for s, size in sizes.items() if len(s)}
    found = Reduced(mixes, bases, each)
    with suppress(OSError):  # a cache is no reason to stop
        for old in cache.store.folder.glob(f"{_KEPT}-*"):
            old.unlink()
        write_array(_kept(network.spec, data, cache, most), _labelled(found).numpy())
    return found


def mixed_shapes(mixes: list[nn.Module]) -> list[Shape | None]:
    return [mix.shape if isinstance(mix, Mix) else None for mix in mixes]


def labelled_features(
    network: Network, data: Packed, cache: FeatureCache, settings: TrainSettings
) -> Tensor:
    """Of train's first images, and then of val."""
    return _labelled(reduce(network, data, cache, settings)).float()


def kept_features(spec: NetworkSpec, data: Packed, cache: FeatureCache, most: int) -> Tensor | None:
    """The same, if the fit has left them. It needs no network."""
    with suppress(OSError, ValueError, EOFError):
        return torch.from_numpy(np.load(_kept(spec, data, cache, most))).float()
    return None


def _labelled(found: Reduced) -> Tensor:
    return torch.cat([found.joined("train"), found.joined("val")]).half()


def _kept(spec: NetworkSpec, data: Packed, cache: FeatureCache, most: int) -> Path:
    splits = [data["train"], data["val"], *[data.unlabelled] * data.learns_from_unlabelled]
    how = [code_version(), str(cache.hardware), most]
    shape = spec.replace(projection=0, head=0, mixed=None, classes=[]).model_dump_json()
    key = digest([how, shape, [[*s.batches.values(), s.labels.tolist()] for s in splits]])
    return cache.store.folder / f"{_KEPT}-{key}.npy"
