"""A study's cases. They depend on no method, victim or defence."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trompe.datasets import EVERY_SPLIT, Dataset, load_dataset
from trompe.engine.case import Case
from trompe.engine.result import relative_path
from trompe.engine.setup import Setup
from trompe.engine.store import Record, Store
from trompe.errors import TrompeError, explained
from trompe.progress import Progress
from trompe.storage.digests import digest, file_digest
from trompe.storage.files import portable_path, read_json, require_file, write_atomically
from trompe.storage.validation import validated
from trompe.studies.config import StudyFile
from trompe.studies.folder import Folder
from trompe.studies.results import Truth
from trompe.values.images import list_images, load_image, pixel_digest
from trompe.values.parts import Part
from trompe.values.request import ImageRequest, Request, read_requests
from trompe.values.scene import Scene

_SAVE_AFTER = 30.0  # seconds


class _Annotation(BaseModel):
    label: str
    box: tuple[float, float, float, float]
    ignore: bool = False
    crowd: bool | None = None


@dataclass(frozen=True)
class StudyCase:
    """Without `case` it cannot be attacked, and `problem` says why. It counts all the same."""

    id: str
    position: int  # decides the shard
    path: Path
    title: str
    asked: Request
    case: Case | None
    picture: str | None
    problem: str | None = None
    truth: Truth | None = field(default=None, repr=False)

    @property
    def request(self) -> Request:
        return self.case.request if self.case else self.asked

    def record(self, store: Store | None = None) -> Record:
        record = Record(store or Store(), self.path, self.picture or "", self.id)
        if self.case:
            record.case = self.case
        return record

    def line(self, folder: Path) -> dict[str, Any]:
        """In the form of --requests."""
        line = {"image": relative_path(self.path, folder), **self.request.to_dict(), "id": self.id}
        line |= {"group": self.title, "position": self.position, "picture": self.picture}
        return line | {"annotations": self.truth}


class CaseSource:
    """It remembers what the observer saw in each file, so that resuming is quick."""

    def __init__(
        self,
        file: StudyFile,
        setup: Setup,
        folder: Folder,
        writes: bool = True,
    ) -> None:
        self.file, self.setup = file, setup
        self.dataset: Dataset | None = None
        if file.annotations:
            path = setup.base / portable_path(file.annotations)
            self.dataset = load_dataset(path, file.split or EVERY_SPLIT)
        key = digest(setup.observer.key, setup.observer.labels)
        self._memory, self._writes = folder.path / "store" / f"seen-{key}.json", writes
        self._seen: dict[str, Any] = read_json(self._memory) if self._memory.exists() else {}
        self._saved, self._saved_at = len(self._seen), time.monotonic()
        self._outcomes: dict[Path, Any] = {}
        self._repeats: Counter[str] = Counter()
        self._calibrating = setup.calibration_images

    def cases(self, progress: Progress) -> list[StudyCase]:
        if isinstance(self.file.cases, str):
            total, found = self._listed(self.setup.base / portable_path(self.file.cases))
        else:
            total = self.file.cases * len(self.file.requests)
            found = self._drawn(self._shuffled_images(), self.file.cases)
        progress.start("drawing cases", total)
        cases = []
        try:
            for case in found:
                cases.append(case)
                progress.advance()
        finally:
            self.save()
        if not cases:
            raise TrompeError(
                "no image has a number of detections within `objects`; widen it"
                + ", or add images that no defence was calibrated on" * bool(self._calibrating)
            )
        if self.dataset and all(case.truth is None and case.picture for case in cases):
            raise TrompeError(f"{self.file.annotations} annotates none of the images")
        if len(cases) < total:
            progress.say(f"The images allow only {len(cases)} different cases, not {total}.")
        return cases

    def _shuffled_images(self) -> list[Path]:
        paths = list_images([self.setup.base / portable_path(str(self.file.images))])
        # VOC keeps the photographs of all its splits in one folder.
        if self.dataset and self.file.split:
            paths = [path for path in paths if self.dataset.position_of(path) is not None]
            if not paths:
                raise TrompeError(f'no image of {self.file.images} is in "{self.file.split}"')
        part = Part.parse(self.file.part)
        paths = [path for position, path in enumerate(paths) if part.holds(position)]
        return sorted(paths, key=lambda path: digest(self.file.seed, path.name))

    def _listed(self, path: Path) -> tuple[int, Iterator[StudyCase]]:
        rows = read_requests(path)
        for request in dict.fromkeys(replace(r.request, object=None, count=None) for r in rows):
            with explained(str(path)):
                self.setup.check_request(request)
        titles = (str(row.extra.get("group") or row.request.kind) for row in rows)
        return len(rows), (
            self._case(row.image, row.request, title, position, 0, _listed_truth(row, path))[0]
            for position, (row, title) in enumerate(zip(rows, titles, strict=True))
        )

    def _drawn(self, paths: Sequence[Path], most: int) -> Iterator[StudyCase]:
        """Each request on each image in turn, and round again while new cases come up, until it
        has `most`.
        """
        images = 0
        given: Counter[str] = Counter()
        for turn in count():
            before = images
            for path in filter(self._is_eligible, paths):
                cases = [
                    self._case(path, table.request, table.title, images + number, turn)
                    for number, table in enumerate(self.file.requests)
                    if given[table.title] < most
                ]
                fresh = [case for case, is_new in cases if is_new]
                given.update(case.title for case in fresh)
                images += bool(fresh)
                yield from fresh
                if all(given[table.title] >= most for table in self.file.requests):
                    return
            if images == before:
                return

    def _is_eligible(self, path: Path) -> bool:
        low, high = self.file.objects or (0, math.inf)
        try:
            picture, scene = self._look(path)
        except TrompeError:
            return True  # it becomes a failed case, and so stays in view
        count = len(scene.keeping(self.setup.context.labels).objects)
        return low <= count <= high and picture not in self._calibrating

    def _case(
        self,
        path: Path,
        asked: Request,
        title: str,
        position: int,
        turn: int,
        truth: Truth | None = None,
    ) -> tuple[StudyCase, bool]:
        """With whether this very case comes up for the first time."""
        picture = case = problem = None
        try:
            seen, scene = self._look(path)
            if seen in self._calibrating:
                raise TrompeError(f"a defence was calibrated on {path}; test it on other images")
            truth = self.dataset.annotations_of(path) if self.dataset else truth
            picture = seen  # so that annotations that do not fit make a failed case
            case = self.setup.case(picture, scene, asked, truth, turn=turn)
        except TrompeError as error:
            problem = str(error)
        self._repeats[
            identity := digest(title, case.identity if case else picture or path.name)
        ] += 1
        about = digest(identity, self._repeats[identity]), position, path.absolute(), title, asked
        return StudyCase(*about, case, picture, problem, truth), self._repeats[identity] == 1

    def _look(self, path: Path) -> tuple[str, Scene]:
        """The digest of its pixels, and its scene. A file has one outcome for the whole run."""
        if path not in self._outcomes:
            try:
                require_file(path)
                with explained(f"cannot read {path}"):
                    key = file_digest(path)
                if key not in self._seen:
                    scene = self.setup.observer.detect(image := load_image(path))
                    self._seen[key] = [pixel_digest(image), scene.to_dict()]
                self._outcomes[path] = self._seen[key]
            except TrompeError as error:
                self._outcomes[path] = str(error)
            if time.monotonic() - self._saved_at > _SAVE_AFTER:
                self.save()
        if isinstance(outcome := self._outcomes[path], str):
            raise TrompeError(outcome)
        return outcome[0], Scene.from_dict(outcome[1])

    def save(self) -> None:
        if self._writes and len(self._seen) > self._saved:
            write_atomically(self._memory, json.dumps(self._seen))
            self._saved, self._saved_at = len(self._seen), time.monotonic()


def _listed_truth(row: ImageRequest, path: Path) -> Truth | None:
    if (given := row.extra.get("annotations")) is None:
        return None
    checked = validated(list[_Annotation], given, f"{path}: the annotations of {row.image.name}")
    return [item.model_dump(mode="json", exclude_none=True) for item in checked]
