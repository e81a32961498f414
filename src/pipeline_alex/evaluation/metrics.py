"""metrics.json, and what it warns of."""

from pipeline_alex.records import Record
from pipeline_alex.tasks.parts import Evaluator, Scores

BASELINES = {
    "chance": "Chance",
    "raw_pixels": "Raw pixels",
    "untrained_encoder": "Untrained encoder",
}
_UNLEARNT = ("chance", "raw_pixels")  # a model has to beat these by more than luck
FORMAT = 1
_WIDEST_INTERVAL = 0.2
Figures = dict[str, int | float]  # counts stay whole numbers


class Interval(Record):
    low: float
    high: float


class Metrics(Record):
    format: int
    val: Figures
    test: Figures
    test_interval: dict[str, Interval]
    test_baselines: dict[str, Figures]
    answers_needed: int = 0  # in review, while there is no score

    def sentence(self, evaluator: Evaluator) -> str:
        return evaluator.sentence(percent(self.test[evaluator.lead]))

    def warnings(self, evaluator: Evaluator) -> list[str]:
        score, interval = self.test[evaluator.headline], self.test_interval[evaluator.lead]
        low = self.test_interval[evaluator.headline].low
        warnings = [collapse] if (collapse := evaluator.collapse()) else []
        rivals = [
            BASELINES[name].lower()
            for name, scores in self.test_baselines.items()
            # A baseline from a sample of the test split searched a smaller, easier gallery.
            if scores[evaluator.headline] >= (low if name in _UNLEARNT else score)
            and scores.get("images") in (None, self.test["images"])
        ]
        if rivals:
            warnings.append(
                f"The model is not clearly better than: {', '.join(rivals)}. Check the labels, "
                "add images, or try a larger encoder or more epochs."
            )
        if interval.high - interval.low > _WIDEST_INTERVAL:
            warnings.append(
                f"The test set is too small to tell: the true score may lie anywhere from "
                f"{interval.low:.0%} to {interval.high:.0%}. Add images, or raise index.test."
            )
        return warnings


def measure(evaluator: Evaluator, baselines: dict[str, Scores]) -> Metrics:
    return Metrics(
        format=FORMAT,
        val=evaluator.scores("val"),
        test=evaluator.scores("test"),
        test_interval={k: Interval(low=a, high=b) for k, (a, b) in evaluator.intervals().items()},
        test_baselines=baselines,
    )


def percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"
