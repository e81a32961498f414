"""The questions that more than one task asks."""

from collections.abc import Iterable

from pipeline_alex.dataset.corrections import CONFIRM, EXCLUDE, Correction
from pipeline_alex.dataset.proposals import Option, Picture, Question


def labelling(text: str, paths: Iterable[str], label: str, action: str = CONFIRM) -> Option:
    return Option(text=text, rows=[Correction(action, path, label) for path in paths])


def excluding(path: str) -> Option:
    return Option(text="Exclude it", rows=[Correction(EXCLUDE, path)])


def label_issue_question(
    path: str, label: str, better: str, probability: float, beside: list[Picture]
) -> Question:
    """Keep, move or exclude. `beside` are pictures of both labels."""
    return Question(
        text=f"This photo is labelled {label}. Is it {better}?",
        pictures=[Picture(path=path, caption="This photo"), *beside],
        options=[
            labelling(f"Move it to {better}", [path], better),
            labelling(f"Keep it in {label}", [path], label),
            excluding(path),
        ],
        confidence=probability,
        typed=Correction(CONFIRM, path),
        about=[path],
    )
