"""What the first surrogate makes of clean photographs, which a PSPM gets without any attack."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torchvision.ops import box_iou

from trompe.attacker import Attacker
from trompe.boxes import areas
from trompe.context import Sighting
from trompe.detectors.surrogate import as_tensor
from trompe.errors import TrompeError
from trompe.images import Image, load_image, pixel_digest
from trompe.plan import MATCH_IOU
from trompe.progress import Progress
from trompe.scene import Scene

_LOWEST_LOG_ODDS = -30


class Photograph(NamedTuple):
    path: Path
    picture: str
    scene: Scene
    sightings: list[Sighting]  # one for each object


def survey(paths: Sequence[Path], attacker: Attacker, progress: Progress) -> list[Photograph]:
    """The photographs in which something is detected."""
    detector, photographs = attacker.detectors[0], []
    progress.start("detecting", len(paths))
    for path in paths:
        try:
            image = load_image(path)
        except TrompeError as error:
            progress.say(f"skipped: {error}")
        else:
            if (scene := detector.detect(image)).objects:
                sightings = _sightings(attacker, image, scene)
                photographs.append(Photograph(path, pixel_digest(image), scene, sightings))
        progress.advance()
    if not photographs:
        raise TrompeError(f"{detector.name} detects nothing in these images, so there is no PSPM")
    return photographs


@torch.no_grad()
def _sightings(attacker: Attacker, image: Image, scene: Scene) -> list[Sighting]:
    surrogate = attacker.detectors[0].surrogate()
    columns = surrogate.classes.positions(attacker.context.labels)
    (candidates,) = surrogate.candidates([as_tensor(image, surrogate.device).float()])
    overlaps = box_iou(candidates.boxes.new_tensor(scene.boxes), candidates.boxes).nan_to_num()
    shares = areas(scene.boxes) / (scene.width * scene.height)
    sightings = []
    for found, share, overlap in zip(scene.objects, shares, overlaps, strict=True):
        rows = (overlap >= overlap.max().clamp(max=MATCH_IOU)).nonzero()[:, 0]
        best = candidates.log_odds(rows)[:, columns].amax(0).clamp(min=_LOWEST_LOG_ODDS)
        sightings.append(
            Sighting(found.label, float(share), found.score, best.cpu().double().numpy())
        )
    return sightings
