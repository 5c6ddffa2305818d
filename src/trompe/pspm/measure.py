"""Measuring a PSPM cheaply: in each attack, every object of the image has a target of its own."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import box_iou

from trompe.context import PSPM_FORMAT, Context, Pspm, load_pspm, save_pspm
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import as_tensor
from trompe.engine.attacker import Attacker
from trompe.engine.case import Case
from trompe.engine.setup import Detectors, Setup
from trompe.engine.store import Record, Store
from trompe.errors import TrompeError
from trompe.perturbers import FOR_SURROGATES, load_perturber
from trompe.plugins.loading import PluginLike
from trompe.progress import Progress
from trompe.pspm.fit import Sighting, Trial, fit_pspm
from trompe.storage.digests import digest, generator
from trompe.storage.files import PathLike, exclusive, write_json_lines
from trompe.values.boxes import areas, iou
from trompe.values.images import Image, list_images, load_image, pixel_digest
from trompe.values.plan import MATCH_IOU, Plan, PlannedObject
from trompe.values.request import Request, parse_eps
from trompe.values.scene import Scene

_MOST_TARGETS = 6  # in one attack
_LOWEST_LOG_ODDS = -30


class Photograph(NamedTuple):
    path: Path
    picture: str
    scene: Scene
    sightings: list[Sighting]  # one for each object


def build_pspm(
    images: PathLike | Iterable[PathLike],
    surrogates: Detectors,
    eps: int | str,
    out: PathLike,
    *,
    perturber: PluginLike = FOR_SURROGATES,
    steps: int | None = None,
    attacks: int | None = None,
    context: PathLike | Context = "coco",
    seed: int = 0,
    device: str | None = None,
    progress: Progress | None = None,
) -> Pspm:
    """Three attacks a label, unless `attacks` says otherwise. Running it again resumes."""
    out, progress, budget = Path(out), progress or Progress(), parse_eps(eps)
    if budget == "min":
        raise TrompeError("a PSPM holds for one ε; give a number")
    PSPM_FORMAT.check_writable(out)
    paths = list_images([images] if isinstance(images, str | Path) else images)  # type: ignore[arg-type]
    options = {"steps": load_perturber(perturber).traits.usual_steps if steps is None else steps}
    setup = Setup(surrogates, context=context, seed=seed, device=device)
    attacker = setup.method(budget, "single", perturber, options).attacker
    attacks = attacks or max(3 * len(attacker.context.labels), 60)
    photographs = survey(paths, attacker, progress)
    conditions = setup.pspm_conditions(attacker.perturber, budget)
    pictures = [photograph.picture for photograph in photographs]
    labels, keys = attacker.context.labels, sorted(source.key for source in setup.sources)
    recipe = digest(keys, conditions["perturber"], budget, seed, pictures, labels)
    conditions |= {"attacks": attacks, "recipe": recipe}
    if (
        out.exists()
        and out.stat().st_size
        and (earlier := load_pspm(out)).measured_for == conditions
    ):
        return earlier

    journal = out.with_name(f"{out.name}.{recipe[:8]}.journal")
    with exclusive(journal.with_suffix(".lock"), str(out)):
        done = _finished_attacks(journal)
        write_json_lines(journal, done)  # without a line that a kill cut short
        progress.start("attacking", attacks, len(done))
        for photograph, plan in islice(designs(photographs, attacker), len(done), attacks):
            done.append(trials_of(attacker, photograph, plan, budget))
            with journal.open("a") as stream:
                stream.write(json.dumps(done[-1]) + "\n")
            progress.advance()
        rows = [row for attack in done[:attacks] for row in attack]
        sightings = [seen for photograph in photographs for seen in photograph.sightings]
        pspm = fit_pspm(labels, rows, sightings, attacker.context.distances, conditions, pictures)
        save_pspm(pspm, out)
        journal.unlink()
    return pspm


def designs(
    photographs: Sequence[Photograph], attacker: Attacker
) -> Iterator[tuple[Photograph, Plan]]:
    """Endless attacks that spread evenly over the source labels, and over the targets."""
    rng = generator(attacker.seed, "pspm")
    labels = attacker.context.labels.by_name()
    targets: list[str] = []
    tried: Counter[str] = Counter()
    uses = np.zeros(len(photographs))
    apart = [_apart(photograph.scene) for photograph in photographs]
    sources = [
        [p.scene.objects[at].label for at in chosen]
        for p, chosen in zip(photographs, apart, strict=True)
    ]
    while True:
        news = np.array([sum(1 / (1 + tried[label]) for label in set(found)) for found in sources])
        position = int((news / (1 + uses) * rng.uniform(0.5, 1, len(news))).argmax())
        uses[position] += 1
        tried.update(sources[position])
        scene = photographs[position].scene
        objects = [PlannedObject(o.label, o.box, o.score, o.label, "helper") for o in scene.objects]
        for index in apart[position]:
            targets = targets or [labels[at] for at in rng.permutation(len(labels))]
            objects[index] = replace(objects[index], label=targets.pop(), role="victim")
        first = apart[position][0]
        yield (
            photographs[position],
            Plan(scene.width, scene.height, tuple(objects), Request(objects[first].label, first)),
        )


def _apart(scene: Scene) -> list[int]:
    """Objects that do not overlap, each label's first before any label's second."""
    overlaps, labels = iou(scene.boxes, scene.boxes), scene.labels
    chosen: list[int] = []
    for index in sorted(range(len(labels)), key=lambda at: labels[:at].count(labels[at])):
        if len(chosen) < _MOST_TARGETS and not (overlaps[index, chosen] > MATCH_IOU).any():
            chosen.append(index)
    return chosen


def trials_of(attacker: Attacker, photograph: Photograph, plan: Plan, eps: int) -> list[Trial]:
    """One attack. An object succeeds if every surrogate reports its target on the 8-bit image."""
    record = Record(Store(), photograph.path, photograph.picture)
    record.case = Case(photograph.picture, photograph.scene, plan.request)
    picture = record.attack(attacker, plan, eps).picture
    shown = np.all(
        [plan.carried_out(record.scene(d, picture).keeping(d.labels)) for d in attacker.detectors],
        axis=0,
    )
    trials = []
    for index in plan.victims:
        seen, target = photograph.sightings[index], str(plan.objects[index].label)
        start = float(seen.head_starts[attacker.context.labels.position(target)])
        traits = seen.area, seen.score, start, len(plan.victims)
        trials.append(Trial(seen.label, target, bool(shown[index]), *traits))
    return trials


def _finished_attacks(journal: Path) -> list[list[Trial]]:
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return [[Trial(*row) for row in json.loads(line)] for line in lines]


def survey(paths: Sequence[Path], attacker: Attacker, progress: Progress) -> list[Photograph]:
    """The photographs in which something is detected."""
    detector, photographs = attacker.detectors[0], []
    for path, image in progress.through("detecting", paths, load_image):
        if (scene := detector.detect(image)).objects:
            sightings = _sightings(attacker, image, scene)
            photographs.append(Photograph(path, pixel_digest(image), scene, sightings))
    if not photographs:
        raise TrompeError(f"{detector.name} detects nothing in these images, so there is no PSPM")
    return photographs


@torch.no_grad()
def _sightings(attacker: Attacker, image: Image, scene: Scene) -> list[Sighting]:
    surrogate = Surrogate.of(attacker.detectors[0])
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
