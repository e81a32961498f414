"""metrics.json, and what it warns of."""

from pipeline_alex.records import Record, Stored
from pipeline_alex.tasks.parts import Evaluator, Scores

BASELINES = {
    "chance": ("Chance", "guessing"),
    "raw_pixels": ("Raw pixels", "comparing photos with no model"),
    "untrained_encoder": ("Untrained encoder", "before it learnt from your labels"),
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

    def summary(self, evaluator: Evaluator | None) -> Stored:
        """The handful that DVC shows, under the names that they have here."""
        names = evaluator.columns if evaluator else self.test
        val = {evaluator.lead: self.val[evaluator.lead]} if evaluator and self.val else {}
        return {"test": {name: self.test[name] for name in names}, "val": val}

    def rivals(self, evaluator: Evaluator) -> list[str]:
        """The baselines that the model does not clearly beat."""
        rivals = []
        for name, scores in self.test_baselines.items():
            score = evaluator.lead if evaluator.lead in scores else evaluator.headline
            own = self.test_interval[score].low if name in _UNLEARNT else self.test[score]
            # A baseline from a sample of the test split searched a smaller, easier gallery.
            if scores[score] >= own and scores.get("images") in (None, self.test["images"]):
                rivals.append(BASELINES[name][0].lower())
        return rivals

    def is_imprecise(self, evaluator: Evaluator) -> bool:
        interval = self.test_interval[evaluator.lead]
        return interval.high - interval.low > _WIDEST_INTERVAL

    def warnings(self, evaluator: Evaluator) -> list[str]:
        warnings = [collapse] if (collapse := evaluator.collapse()) else []
        if rivals := self.rivals(evaluator):
            warnings.append(f"The model is not clearly better than: {', '.join(rivals)}.")
        if self.is_imprecise(evaluator):
            warnings.append("The test set is too small to tell how good the model is.")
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
