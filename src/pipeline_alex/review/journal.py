"""The latest answers, each with an id, so that an undo takes back one whole answer, and once."""

import secrets
from contextlib import suppress
from pathlib import Path

from pipeline_alex.dataset.corrections import Correction
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import read_json, write_json
from pipeline_alex.records import Record

_FORMAT = 1
_MOST_KEPT = 200


class Answer(Record):
    id: str
    key: str  # of its question
    reply: str  # a hash of what the person chose
    rows: list[Correction]


class Journal:
    """A cache: without it, the corrections still hold every answer. Use it under their lock."""

    def __init__(self, scratch: Path) -> None:
        self._path = scratch / "answers.json"

    def answers(self) -> list[Answer]:
        stored = read_json(self._path)
        if isinstance(stored, dict) and stored.get("format") == _FORMAT:
            with suppress(PipelineError):
                return [Answer.from_stored(one, self._path) for one in stored["answers"]]
        return []

    def add(self, key: str, reply: str, rows: list[Correction]) -> Answer:
        """It replaces any earlier answer to that question."""
        answer = Answer(id=secrets.token_hex(8), key=key, reply=reply, rows=rows)
        self._write([*(other for other in self.answers() if other.key != key), answer])
        return answer

    def remove(self, answer: Answer) -> None:
        self._write([other for other in self.answers() if other.id != answer.id])

    def _write(self, answers: list[Answer]) -> None:
        latest = [answer.stored() for answer in answers[-_MOST_KEPT:]]
        write_json(self._path, {"format": _FORMAT, "answers": latest})
