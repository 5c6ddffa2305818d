"""A study's cases. They depend on the seed, the images and the first surrogate, and nothing else."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

from trompe.cases import Case, check_request
from trompe.datasets import EVERY_SPLIT, Dataset, load_dataset
from trompe.errors import TrompeError, explained
from trompe.files import digest, file_digest, portable_path, read_json, write_json
from trompe.images import list_images, load_image, pixel_digest
from trompe.parts import Part
from trompe.progress import Progress
from trompe.request import Request, read_requests
from trompe.result import relative_path
from trompe.scene import Scene
from trompe.studies.bench import Bench

Truth = list[dict[str, Any]]  # label, box, and whether to ignore it, as a crowd or a difficult one
_SAVE_EVERY = 50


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
    """Remembers what the first surrogate saw in each file, so that resuming is quick."""

    def __init__(self, bench: Bench, folder: Path | None, dataset: Dataset | None = None) -> None:
        self.bench, self.study, self.dataset = bench, bench.study, dataset
        if dataset is None and self.study.annotations:
            path = bench.base / portable_path(self.study.annotations)
            self.dataset = load_dataset(path, self.study.split or EVERY_SPLIT)
        self._detector = bench.attacker.detectors[0]
        name = digest(self._detector.fingerprint, self._detector.labels)
        self._file = folder and folder / "store" / f"seen-{name}.json"
        self._seen: dict[str, Any] = (
            read_json(self._file) if self._file and self._file.exists() else {}
        )
        self._repeats: Counter[str] = Counter()

    def cases(self, progress: Progress) -> list[StudyCase]:
        if isinstance(self.study.cases, str):
            total, found = self._listed(self.bench.base / portable_path(self.study.cases))
        else:
            paths = list_images([self.bench.base / portable_path(str(self.study.images))])
            part = Part.parse(self.study.part)
            paths = [path for position, path in enumerate(paths) if part.holds(position)]
            paths.sort(key=lambda path: digest(self.study.seed, path.name))
            total = self.study.cases * len(self.study.requests)
            found = islice(self.drawn(paths), total)
        progress.start("drawing cases", total)
        cases = []
        for case in found:
            cases.append(case)
            progress.advance()
        self.save()
        if not cases:
            raise TrompeError("no image has a number of detections within `objects`; widen it")
        if self.dataset and all(case.truth is None for case in cases):
            raise TrompeError(f"{self.study.annotations} annotates none of the images")
        if len(cases) < total:
            progress.say(f"The images allow only {len(cases)} different cases, not {total}.")
        return cases

    def _listed(self, path: Path) -> tuple[int, Iterator[StudyCase]]:
        rows = read_requests(path)
        for request in dict.fromkeys(
            Request(r.request.target, None, None, r.request.hide) for r in rows
        ):
            with explained(str(path)):
                check_request(request, self.bench.attacker.context)
        return len(rows), (
            self._case(
                row.image,
                row.request,
                str(row.extra.get("group") or row.request.kind),
                position,
                0,
                row.extra.get("annotations"),
            )
            for position, row in enumerate(rows)
        )

    def drawn(self, paths: Sequence[Path], turns: int | None = None) -> Iterator[StudyCase]:
        """Every request on each image in turn, and then again, for as long as new cases come up."""
        low, high = self.study.objects or (0, float("inf"))
        images = 0
        for turn in islice(count(), turns):
            before = images
            for path in paths:
                cases = [
                    self._case(path, table.request, table.title, images + number, turn)
                    for number, table in enumerate(self.study.requests)
                ]
                fresh = [case for case in cases if case.repeat == 1]
                if fresh and (
                    cases[0].picture is None or low <= len(self._look(path)[1].objects) <= high
                ):
                    images += 1
                    yield from fresh
            if images == before:
                return

    def _look(self, path: Path) -> tuple[str, Scene]:
        key = file_digest(path) if path.is_file() else ""
        if key not in self._seen:
            image = load_image(path)
            self._seen[key] = [pixel_digest(image), self._detector.detect(image).to_dict()]
            if len(self._seen) % _SAVE_EVERY == 0:
                self.save()
        return self._seen[key][0], Scene.from_dict(self._seen[key][1])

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
            picture, scene = self._look(path)
            case = Case.draw(picture, scene, asked, context, self.study.seed, barred, turn)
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
        if self._file:
            write_json(self._file, self._seen)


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
