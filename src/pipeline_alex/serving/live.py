"""A model and its catalogue, kept up to date with their files while they answer."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pipeline_alex.console import log
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError, explained_os_errors
from pipeline_alex.serving.catalogue import Catalogue
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.sources import place_for_command

POLL_SECONDS = 2.0
_POLL_BACKOFF = (
    20  # times as long as a look took, so that looking at a large catalogue costs little
)


@dataclass(frozen=True)
class Serving:
    """One request uses one of these throughout, so that models are never mixed."""

    model: Model
    catalogue: Catalogue | None


class Live:
    def __init__(self, open_model: Callable[[], Model], images: Path | None) -> None:
        self._open_model, self._images = open_model, images
        model = open_model()
        self.now, self._tried = Serving(model, None), model.stamp
        self._waiting: Model | None = model  # read, while its catalogue cannot be
        self.problems: dict[str, str] = {}
        if images or model.is_release:  # a release is served whole or not at all
            self.now, self._waiting = self._with_catalogue(model), None
        else:  # a project without its images or labels can still embed
            self.poll()

    def poll(self) -> None:
        """Take in a new model or a changed catalogue. What cannot be used leaves the old."""
        # A release that is being copied can become whole with no change to its manifest.
        is_partial = "model" in self.problems and self.now.model.is_release
        if (found := stamp(self.now.model.file)) != self._tried or is_partial:
            self._tried, self._waiting = found, None
            with self._keeping_the_old("model"):
                self._waiting = self._open_model()
                if not self.now.catalogue:
                    self.now = Serving(self._waiting, None)
        with self._keeping_the_old("catalogue"):
            if self._waiting:
                self.now, self._waiting = self._with_catalogue(self._waiting), None
                log.info(f"serving {self.now.model.path} ({self.now.model.name})")
            elif (catalogue := self.now.catalogue) and catalogue.update():
                log.info(f"the catalogue now has {len(catalogue):,} images")

    @contextmanager
    def watched(self) -> Iterator[None]:
        stop = threading.Event()

        def watch() -> None:
            took = 0.0
            while not stop.wait(min(max(POLL_SECONDS, _POLL_BACKOFF * took), 30 * POLL_SECONDS)):
                before, started = self._versions(), time.thread_time()
                self.poll()
                took = time.thread_time() - started if self._versions() == before else 0.0

        # A daemon, since embedding a catalogue for a new model must not hold up a stop.
        threading.Thread(target=watch, name="watch", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _versions(self) -> tuple[object, object]:
        return self.now, self.now.catalogue and self.now.catalogue.index

    def _with_catalogue(self, model: Model) -> Serving:
        """A model with classes needs none. Nor does one that is only to embed."""
        model.digest  # noqa: B018  # now, while the file is still the one that was read
        place = place_for_command(model, self._images)
        if place is None or (model.classes and not self._images):
            return Serving(model, None)
        old = self.now.catalogue
        return Serving(model, old.with_model(model) if old else Catalogue(model, place))

    @contextmanager
    def _keeping_the_old(self, part: str) -> Iterator[None]:
        others = {name: problem for name, problem in self.problems.items() if name != part}
        try:
            with explained_os_errors():
                yield
        except Exception as error:  # whatever it is, the server must go on
            cause = str(error) if isinstance(error, PipelineError) else repr(error)
            has_one = getattr(self.now, part) is not None
            outcome = f"the old {part} is still served" if has_one else f"there is no {part}"
            problem = f"{outcome}, since {cause}"
            if problem != self.problems.get(part):
                log.warning(problem)
            others[part] = problem
        self.problems = others
