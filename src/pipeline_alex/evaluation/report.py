"""The report: one HTML file that needs no network and runs no script."""

from importlib import resources
from typing import Any

import jinja2

_WIDEST_INTERVAL = 0.2
BASELINES = {
    "chance": "Chance",
    "raw_pixels": "Raw pixels",
    "untrained_encoder": "Untrained encoder",
}


def warnings_for(metrics: dict[str, Any], headline: str, collapse: str | None) -> list[str]:
    score, interval = metrics["test"][headline], metrics["test_interval"][headline]
    warnings = [collapse] if collapse else []
    rivals = [
        BASELINES[name].lower()
        for name, scores in metrics["test_baselines"].items()
        # A baseline from a sample of the test split searched a smaller, easier gallery.
        if scores[headline] >= score and scores.get("images") in (None, metrics["test"]["images"])
    ]
    if rivals:
        warnings.append(
            f"The model is no better than: {', '.join(rivals)}. Check the labels, and try "
            "train.model: auto or more epochs."
        )
    if interval["high"] - interval["low"] > _WIDEST_INTERVAL:
        warnings.append(
            f"The test set is too small to tell: the true score may lie anywhere from "
            f"{interval['low']:.0%} to {interval['high']:.0%}. Add images, or raise index.test."
        )
    return warnings


def percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def render(**facts: Any) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"percent": percent, "thousands": "{:,}".format}
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(baseline_names=BASELINES, **facts)
