"""A matching model's output is its embedding."""

from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.models.network import Network
from pipeline_alex.records import Stored
from pipeline_alex.tasks.match.search import (
    LEAD,
    cap_photos_per_item,
    search_catalogue,
    search_split,
)
from pipeline_alex.tasks.parts import Cases, ComparedOutputs
from pipeline_alex.tasks.tag.thresholds import TagThresholds


class MatchPredictor:
    tag_rule: TagThresholds | None = None

    def __init__(self, calibration: Stored | None) -> None:
        self.matching = (
            MatchCalibration.from_stored(calibration, "the model") if calibration else None
        )

    def embeddings(self, network: Network, features: Tensor) -> Tensor:
        return normalize(network.from_features(features))

    outputs = embeddings

    def compared(self, found: ComparedOutputs, classes: list[str]) -> dict[str, Cases]:
        test = cap_photos_per_item(found.test)
        catalogue, own = (
            search_catalogue({"test": test}, found.everything())["test"],
            search_split(test),
        )
        prefix = "query_to_gallery_" if test.split.directed else ""
        values = catalogue.per_query()[LEAD]
        scores = {LEAD: Cases(test.rows[catalogue.queries], values, test.labels[catalogue.queries])}
        for name in ("recall_at_1", "map_at_r"):
            values = own.per_query()[name]
            scores[prefix + name] = Cases(test.rows[own.queries], values, test.labels[own.queries])
        return scores
