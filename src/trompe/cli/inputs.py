"""Scenes from what `plan` and `check` are given: images, scene files or a COCO results file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trompe.context import Context
from trompe.datasets.results import load_scenes
from trompe.engine.result import read_result
from trompe.errors import TrompeError
from trompe.storage.files import require_file
from trompe.values.images import Image, is_image, load_image
from trompe.values.labels import COCO_LABELS, Labels
from trompe.values.scene import Scene

if TYPE_CHECKING:
    from trompe.detectors.base import Detector


class Seen(NamedTuple):
    name: str
    scene: Scene
    image: Image | None = None


def is_saved(path: Path) -> bool:
    return path.name.lower().endswith((".json", ".json.gz")) and not path.name.startswith(".")


def expanded(inputs: list[Path], with_images: bool) -> list[Path]:
    """A folder stands for its images where there is a detector, and else for its scene files."""
    paths = []
    for given in inputs:
        if not given.is_dir():
            paths.append(given)
            continue
        inside = sorted(path for path in given.iterdir() if path.is_file())
        images, saved = [p for p in inside if is_image(p)], [p for p in inside if is_saved(p)]
        if not images and not saved:
            raise TrompeError(f"no images or scene files directly inside {given}")
        if images and not with_images:  # an attack's folder holds results, which are not scenes
            saved = [path for path in saved if not read_result(path)]
        paths += (images or saved) if with_images else (saved or images[:1])
    return paths


@dataclass
class SceneReader:
    name: str | None  # of the detector
    device: str | None
    annotations: Path | None
    threshold: float | None

    @cached_property
    def detector(self) -> "Detector | None":
        if self.name is None:
            return None
        from trompe.detectors.load import load_detector

        return load_detector(self.name, device=self.device)

    def read(self, path: Path, needs_size: bool = False) -> list[Seen]:
        require_file(path)
        if is_saved(path):
            scenes = load_scenes(path, self.annotations, self.threshold, needs_size)
            return [Seen(*pair) for pair in scenes]
        if self.detector is None:
            raise TrompeError(f"{path} is not a scene file, so name a detector with --detector")
        image = load_image(path)
        return [Seen(str(path), self.detector.detect(image), image)]


def require_fit(seen: Seen, context: Context) -> None:
    """The context must have the scene's labels, or be a subset of a detector's or of COCO's."""
    coco = Labels(COCO_LABELS)
    is_subset = seen.image is not None or all(
        label in coco for label in (*context.labels, *seen.scene.labels)
    )
    if not is_subset:
        try:
            context.labels.positions(seen.scene.labels)
        except TrompeError as error:
            raise TrompeError(
                f"{seen.name}: {error} (for other labels, see trompe context build)"
            ) from None
