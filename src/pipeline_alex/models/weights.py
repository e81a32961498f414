"""Weights under the names that files hold, whatever the installed libraries call them."""

from collections.abc import Mapping

import torch
import xxhash
from torch import Tensor, nn

from pipeline_alex.models.encoders.encoder import Encoder
from pipeline_alex.models.spec import Size

Weights = dict[str, Tensor]


def stored_names(module: nn.Module) -> dict[str, str]:
    """From the module's own name for each weight to the stored one."""
    names = {name: name for name in module.state_dict()}
    for prefix, encoder in _encoders(module):
        names |= {prefix + own: prefix + stored for own, stored in encoder.stored_names().items()}
    return names


def weights_of(module: nn.Module) -> Weights:
    names = stored_names(module)
    return {names[name]: value.detach().cpu() for name, value in module.state_dict().items()}


def as_stored_now(module: nn.Module, weights: Mapping[str, Tensor]) -> Weights:
    """Format 1 used the names of the library that was installed. This keeps the order."""
    names, encoders = stored_names(module), _encoders(module)
    wanted = set(names.values())
    return {
        name if name in wanted else names.get(name, name): value
        for name, value in weights.items()
        if name in wanted
        or name in names
        or not any(name.startswith(at) and encoder.is_derived(name) for at, encoder in encoders)
    }


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], *, strict: bool = True) -> None:
    own = {stored: name for name, stored in stored_names(module).items()}
    renamed = {own.get(name, name): w for name, w in as_stored_now(module, weights).items()}
    module.load_state_dict(renamed, strict=strict)


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    hasher = xxhash.xxh3_64()
    for value in weights.values():
        hasher.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def fixed_images(size: Size, count: int = 1) -> Tensor:
    """uint8 blocks of colour, always the same. Most encoders map noise to nearly one point."""
    levels = (torch.arange(count * 108) ** 2 * 37 % 251).view(count, 6, 6, 3).byte()
    rows, columns = (torch.arange(side) * 6 // side for side in size)
    return levels[:, rows][:, :, columns].contiguous()


def _encoders(module: nn.Module) -> list[tuple[str, Encoder]]:
    modules = module.named_modules(remove_duplicate=False)
    return [(f"{at}.", inner) for at, inner in modules if isinstance(inner, Encoder)]
