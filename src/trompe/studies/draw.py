"""A study's cases. They depend on no method, victim or defence."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trompe.cases import Case
from trompe.datasets import EVERY_SPLIT, Dataset, load_dataset
from trompe.errors import TrompeError, explained
from trompe.progress import Progress
from trompe.result import relative_path
from trompe.storage.digests import digest
from trompe.storage.files import portable_path
from trompe.storage.validation import validated
from trompe.studies.bench import Bench
from trompe.studies.sights import Sights
from trompe.values.images import list_images
from trompe.values.parts import Part
from trompe.values.request import ImageRequest, Request, read_requests

Truth = list[dict[str, Any]]  # label, box, and whether to ignore it, as a crowd or a difficult one


class _Annotation(BaseModel):
    label: str
    box: tuple[float, float, float, float]
    ignore: bool = False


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
    repeat: int = 1  # how often this very case has come up

    def line(self, folder: Path) -> dict[str, Any]:
        """In the form of --requests."""
        request = self.case.request if self.case else self.asked
        extra = {
            "id": self.id,
            "group": self.title,
            "position": self.position,
            "picture": self.picture,
        }
        return {
            "image": relative_path(self.path, folder),
            **request.to_dict(),
            **extra,
            "annotations": self.truth,
        }


class Drawer:
    def __init__(
        self, bench: Bench, folder: Path, dataset: Dataset | None = None, writes: bool = True
    ) -> None:
        self.bench, self.study, self.dataset = bench, bench.study, dataset
        if dataset is None and self.study.annotations:
            path = bench.base / portable_path(self.study.annotations)
            self.dataset = load_dataset(path, self.study.split or EVERY_SPLIT)
        self._sights = Sights(bench.attacker.detectors[0], folder / "store", writes)
        self.seed = self.study.seed
        self._repeats: Counter[str] = Counter()

    def cases(self, progress: Progress) -> list[StudyCase]:
        if isinstance(self.study.cases, str):
            total, found = self._listed(self.bench.base / portable_path(self.study.cases))
        else:
            total = self.study.cases * len(self.study.requests)
            found = self.drawn(self._shuffled_images(), most=self.study.cases)
        progress.start("drawing cases", total)
        cases = []
        try:
            for case in found:
                cases.append(case)
                progress.advance()
        finally:
            self.save()
        if not cases:
            raise TrompeError("no image has a number of detections within `objects`; widen it")
        if self.dataset and all(case.truth is None for case in cases):
            raise TrompeError(f"{self.study.annotations} annotates none of the images")
        if len(cases) < total:
            progress.say(f"The images allow only {len(cases)} different cases, not {total}.")
        return cases

    def _shuffled_images(self) -> list[Path]:
        paths = list_images([self.bench.base / portable_path(str(self.study.images))])
        # VOC keeps the photographs of all its splits in one folder.
        if self.dataset and self.study.split:
            paths = [path for path in paths if self.dataset.position_of(path) is not None]
            if not paths:
                raise TrompeError(f'no image of {self.study.images} is in "{self.study.split}"')
        part = Part.parse(self.study.part)
        paths = [path for position, path in enumerate(paths) if part.holds(position)]
        return sorted(paths, key=lambda path: digest(self.study.seed, path.name))

    def _listed(self, path: Path) -> tuple[int, Iterator[StudyCase]]:
        rows = read_requests(path)
        for request in dict.fromkeys(
            Request(r.request.target, None, None, r.request.hide) for r in rows
        ):
            with explained(str(path)):
                self.bench.check_request(request)
        return len(rows), (
            self._case(
                row.image,
                row.request,
                str(row.extra.get("group") or row.request.kind),
                position,
                0,
                _listed_truth(row, path),
            )
            for position, row in enumerate(rows)
        )

    def drawn(
        self, paths: Sequence[Path], turns: int | None = None, most: float = math.inf
    ) -> Iterator[StudyCase]:
        """Each request on each image in turn, and round again while new cases come up, until it
        has `most`.
        """
        images = 0
        given: Counter[str] = Counter()
        for turn in islice(count(), turns):
            before = images
            for path in filter(self._is_eligible, paths):
                cases = [
                    self._case(path, table.request, table.title, images + number, turn)
                    for number, table in enumerate(self.study.requests)
                    if given[table.title] < most
                ]
                fresh = [case for case in cases if case.repeat == 1]
                given.update(case.title for case in fresh)
                images += bool(fresh)
                yield from fresh
                if all(given[table.title] >= most for table in self.study.requests):
                    return
            if images == before:
                return

    def _is_eligible(self, path: Path) -> bool:
        low, high = self.study.objects or (0, math.inf)
        try:
            return low <= len(self._sights.of(path)[1].objects) <= high
        except TrompeError:
            return True  # it becomes a failed case, and so stays in view

    def _case(
        self,
        path: Path,
        asked: Request,
        title: str,
        position: int,
        turn: int,
        truth: Truth | None = None,
    ) -> StudyCase:
        truth = truth_of(self.dataset, path) if self.dataset else truth
        context = self.bench.attacker.context
        # A target that the defender's labels lack could never be reported.
        barred = [label for label in context.labels if label not in self.bench.checked.labels]
        barred += [item["label"] for item in truth or ()]
        picture = case = problem = None
        try:
            picture, scene = self._sights.of(path)
            case = Case.draw(picture, scene, asked, context, self.seed, barred, turn)
        except TrompeError as error:
            problem = str(error)
        identity = digest(title, case.identity if case else picture or path.name)
        self._repeats[identity] += 1
        name = digest(identity, self._repeats[identity])
        return StudyCase(
            name,
            position,
            path.absolute(),
            title,
            asked,
            case,
            picture,
            problem,
            truth,
            self._repeats[identity],
        )

    def save(self) -> None:
        self._sights.save()


def _listed_truth(row: ImageRequest, path: Path) -> Truth | None:
    if (given := row.extra.get("annotations")) is None:
        return None
    checked = validated(list[_Annotation], given, f"{path}: the annotations of {row.image.name}")
    return [item.model_dump(mode="json") for item in checked]


def truth_of(data: Dataset, path: Path) -> Truth | None:
    if (position := data.position_of(path)) is None:
        return None
    return [
        {
            "label": data.labels[data.label_ids[row]],
            "box": data.boxes[row].round(2).tolist(),
            "ignore": bool(data.crowd[row] or data.difficult[row]),
        }
        for row in range(data.starts[position], data.starts[position + 1])
    ]
