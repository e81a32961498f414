"""What the usual encoders cost, and the size that suits each. `init` asks too, so no torch."""

import math
from dataclasses import dataclass

Size = tuple[int, int]
TRILLION = 1e12
# Detail past the usual gains little, so it is bought only with this share of the budget.
_SHARE_FOR_DETAIL = 0.1


@dataclass(frozen=True)
class Rung:
    name: str
    operations: float  # for each pixel, through all its layers
    unit: int  # its sides are multiples of this
    sides: tuple[int, int, int]  # of a square as large as its least, usual and largest input
    grids: tuple[int, ...] = ()  # the layers whose grids are tried
    grid_share: float = 1.0  # of the operations, up to the last of those
    square: bool = False  # it learnt on images squashed to one size, and gets that if it can

    def cost(self, size: Size) -> float:
        return self.operations * size[0] * size[1]

    def least_size(self, image: Size) -> Size:
        return self._shaped(image, self.sides[0] ** 2)

    def size(self, image: Size, per_image: float) -> Size | None:
        """The input that so many operations buy for images of that size, if any."""
        least, usual, largest = (side**2 for side in self.sides)
        affordable = per_image / self.operations
        if affordable < least:
            return None
        wanted = min(largest, max(usual, affordable * _SHARE_FOR_DETAIL))
        return self._shaped(image, min(affordable, wanted))

    def _shaped(self, image: Size, area: float) -> Size:
        if self.square:
            return (side := int(math.sqrt(area)) // self.unit * self.unit), side
        return shaped(image, max(self.sides[0] ** 2, min(area, math.prod(image))), self.unit)


def shaped(image: Size, area: float, unit: int) -> Size:
    """A size of about that area, in the image's proportions up to 1:3."""
    aspect = min(3.0, max(1 / 3, image[0] / image[1]))
    width = math.sqrt(area / aspect)
    rows, columns = (max(8, unit * max(1, round(side / unit))) for side in (width * aspect, width))
    return rows, columns


RESNET = Rung("resnet18.a1_in1k", 80e3, 16, (64, 118, 160), (2, 3), 0.8)
DINO = Rung("facebook/dinov2-small", 235e3, 14, (84, 140, 224), (5, 7), 0.67)
DINO_BASE = Rung("facebook/dinov2-base", 900e3, 14, (112, 168, 280), (5, 7), 0.67)
SIGLIP = Rung("google/siglip2-base-patch16-224", 700e3, 16, (144, 224, 224), square=True)
RUNGS = {rung.name: rung for rung in (RESNET, DINO, DINO_BASE, SIGLIP)}
