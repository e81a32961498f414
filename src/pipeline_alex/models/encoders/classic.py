"""The Theano AlexNet, the Torch7 demo's convnet, and the plain pixels."""

from torch import Tensor, nn

from pipeline_alex.models.encoders.encoder import Encoder, MapPool
from pipeline_alex.models.spec import Size

_LARGEST_GRID = 12


class Maxout(nn.Module):
    def __init__(self, pieces: int) -> None:
        super().__init__()
        self.pieces = pieces

    def forward(self, units: Tensor) -> Tensor:
        return units.unflatten(1, (-1, self.pieces)).amax(dim=2)


def _wide(inputs: int, units: int, maxout: int, dropout: float) -> list[nn.Module]:
    activation = Maxout(maxout) if maxout > 1 else nn.ReLU()
    return [nn.Linear(inputs, units), activation, nn.Dropout(dropout)]


class AlexNet(Encoder):
    """Ding et al. 2014. It sees pixels from 0 to 255, less the mean image."""

    std = (1 / 255,) * 3
    smallest = 67

    def __init__(self, size: Size, *, maxout: int, dropout: float, **_: object) -> None:
        super().__init__()
        rows, columns = ((side - 35) // 32 for side in size)
        # torch divides alpha by the window, and the published 1e-4 is per channel.
        normalise = nn.LocalResponseNorm(5, alpha=5e-4, beta=0.75, k=2)
        self.body = nn.Sequential(
            *(nn.Conv2d(3, 96, 11, stride=4), nn.ReLU(), nn.MaxPool2d(3, 2), normalise),
            *(nn.Conv2d(96, 256, 5, padding=2, groups=2), nn.ReLU(), nn.MaxPool2d(3, 2), normalise),
            *(nn.Conv2d(256, 384, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(384, 384, 3, padding=1, groups=2), nn.ReLU()),
            *(nn.Conv2d(384, 256, 3, padding=1, groups=2), nn.ReLU(), nn.MaxPool2d(3, 2)),
            nn.Flatten(),
            *_wide(256 * rows * columns, 4096, maxout, dropout),
            *_wide(4096 // maxout, 4096, maxout, dropout),
        )
        weighted = [layer for layer in self.body if isinstance(layer, nn.Conv2d | nn.Linear)]
        for layer, bias in zip(weighted, (0, 0.1, 0, 0.1, 0.1, 0.1, 0.1), strict=True):
            nn.init.normal_(layer.weight, std=0.01 if isinstance(layer, nn.Conv2d) else 0.005)
            nn.init.constant_(layer.get_parameter("bias"), bias)

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images)


class ConvNet(Encoder):
    """Past 48 pixels the grid is pooled to 12 by 12, or the wide layer would dwarf the rest."""

    def __init__(self, size: Size, *, maxout: int, dropout: float, **_: object) -> None:
        super().__init__()
        pooled = [side // 4 for side in size]
        grid = [min(side, _LARGEST_GRID) for side in pooled]
        # Pooling before the ReLU gives the same numbers for a quarter of its work.
        self.body = nn.Sequential(
            *(nn.Conv2d(3, 32, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(32, 64, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
            MapPool(pooled, grid),
            nn.Flatten(),
            *_wide(64 * grid[0] * grid[1], 512, maxout, dropout),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images)


class RawPixels(Encoder):
    """No encoder at all: the head is then a softmax on the pixels."""

    std = (1.0, 1.0, 1.0)

    def __init__(self, size: Size, **_: object) -> None:
        super().__init__()

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)  # the order that they are stored in
