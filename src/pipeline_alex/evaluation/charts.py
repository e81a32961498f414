"""The learning curves."""

import csv
import io
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pipeline_alex.images.pictures import data_url

_LINES = {
    "train_loss": ("training", "#c2571a"),
    "val_loss": ("validation", "#1f5fae"),
    "val_score": ("validation", "#1f5fae"),
}


def learning_curves(history: Path, score: str, kept_epoch: int) -> dict[str, str]:
    """A picture for the loss and one for the score, by their titles."""
    with history.open(newline="") as file:
        rows = list(csv.DictReader(file))
    charts = {"Loss": ("train_loss", "val_loss"), f"Validation {score}": ("val_score",)}
    return {title: _chart(rows, title, columns, kept_epoch) for title, columns in charts.items()}


def _chart(rows: list[dict[str, str]], title: str, columns: tuple[str, ...], kept: int) -> str:
    figure = Figure(figsize=(4.6, 2.8), layout="constrained")
    axes = figure.subplots()
    for column in columns:
        if points := [(float(row["epoch"]), float(row[column])) for row in rows if row[column]]:
            label, colour = _LINES[column]
            axes.plot(*zip(*points, strict=True), "o-", markersize=3, label=label, color=colour)
    axes.axvline(kept, color="#888", linestyle=":", label="kept")
    axes.set(title=title, xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160)
    return data_url(buffer.getvalue(), "png")
