"""A matching model's answer is its embedding."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.errors import PipelineError
from pipeline_alex.models.network import Network
from pipeline_alex.records import Stored
from pipeline_alex.scoring.matching import Matching
from pipeline_alex.scoring.retrieval import retrieve
from pipeline_alex.tasks.parts import Indices, Labelled, Selection


class MatchAnswers:
    selection: Selection | None = None

    def __init__(self, calibration: Stored | None) -> None:
        self.matching = Matching.from_stored(calibration, "the model") if calibration else None

    def embeddings(self, network: Network, pixels: Tensor) -> Tensor:
        return normalize(network(pixels))

    outputs = embeddings

    def compared(
        self, outputs: Tensor, classes: list[str], test: Labelled
    ) -> tuple[Indices, dict[str, NDArray[np.float64]]]:
        items = np.unique(test.labels, return_inverse=True)[1]
        found = retrieve(outputs, items, test.variants)
        if not len(found.queries):
            raise PipelineError("no test item has two photos, so there is nothing to compare on.")
        values = found.per_query()
        return items[found.queries], {name: values[name] for name in ("recall_at_1", "map_at_r")}
