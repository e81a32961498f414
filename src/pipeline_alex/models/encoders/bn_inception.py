"""BN-Inception as CNTK's CIFAR-10 example has it."""

import torch
from torch import Tensor, nn

from pipeline_alex.models.encoders.encoder import Encoder
from pipeline_alex.models.spec import Size

# 1×1 | 3×3 reduce, out | double 3×3 reduce, out, out | pool, projection. No 1×1 means stride 2.
_BLOCKS = (
    (32, (32, 32), (32, 48, 48), "average", 16),
    (0, (64, 80), (32, 48, 48), "max", 0),
    (96, (48, 64), (48, 64, 64), "average", 64),
    (48, (64, 96), (80, 96, 96), "average", 64),
    (0, (128, 192), (192, 256, 256), "max", 0),
    (176, (96, 160), (96, 112, 112), "max", 64),
)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Block(nn.Module):
    def __init__(
        self,
        inputs: int,
        plain: int,
        single: tuple[int, int],
        double: tuple[int, int, int],
        pool: str,
        projection: int,
    ) -> None:
        super().__init__()
        stride = 1 if plain else 2
        pooling = (nn.MaxPool2d if pool == "max" else nn.AvgPool2d)(3, stride, 1)
        self.branches = nn.ModuleList([_conv(inputs, plain, 1)] if plain else [])
        self.branches += [
            nn.Sequential(_conv(inputs, single[0], 1), _conv(*single, 3, stride)),
            nn.Sequential(
                _conv(inputs, double[0], 1), _conv(*double[:2], 3), _conv(*double[1:], 3, stride)
            ),
            nn.Sequential(pooling, _conv(inputs, projection, 1)) if projection else pooling,
        ]
        self.outputs = plain + single[1] + double[2] + (projection or inputs)

    def forward(self, grid: Tensor) -> Tensor:
        return torch.cat([branch(grid) for branch in self.branches], dim=1)


class BNInception(Encoder):
    def __init__(self, size: Size, **_: object) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _conv(3, 32, 3), _conv(32, 32, 3), _conv(32, 32, 3), _conv(32, 32, 1), _conv(32, 64, 3)
        )
        channels = 64
        for shape in _BLOCKS:
            self.body.append(block := Block(channels, *shape))
            channels = block.outputs

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images).mean(dim=(2, 3))
