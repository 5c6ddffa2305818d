"""A search that sees only what the victims report, and counts each image that it shows them.

It starts from the perturber's attack. After a failure, the surrogate that agrees most with the
victim gets more say, and the attack goes on (as in EBAD, Cai et al., 2023). The best of those
images is refined by random squares (after Andriushchenko et al., 2020).
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from trompe.defences.clique import check_clique
from trompe.engine.attacker import Attacker
from trompe.engine.searches import Attack, asked, charged
from trompe.engine.store import Attempt, Record, attack_key
from trompe.engine.verdict import Victim, appears
from trompe.storage.digests import digest
from trompe.values.boxes import Floats, as_array
from trompe.values.images import Image
from trompe.values.plan import Plan
from trompe.values.scene import Scene, found_again

_MOST_ATTACKS = 5
_MANY_QUERIES = 50  # from here on, squares hide an object for less than another attack costs
_SIDES = 0.04, 0.35  # of a square, as shares of its object's size
_SURROUND = 0.15


class Answer(NamedTuple):
    shortfall: float  # 0 once the request is met and no check in the way flags it
    boxes: Floats  # where a change should help


def querying(
    attacker: Attacker, queries: int, evade: str | None, most_attacks: int = _MOST_ATTACKS
) -> Attack:
    def search(record: Record, plan: Plan, eps: int, victims: Sequence[Victim]) -> Attempt:
        def answer(image: Image, scenes: Sequence[Scene] = ()) -> Answer:
            scenes = scenes or [victim.detector.detect(image) for victim in victims]
            each = [
                _answer(plan, *pair, image, evade) for pair in zip(victims, scenes, strict=True)
            ]
            return Answer(sum(one.shortfall for one in each), np.vstack([a.boxes for a in each]))

        attacks = most_attacks if plan.request.target or queries < _MANY_QUERIES else 1
        variant, tried, answers = attacker, list[Attempt](), list[Answer]()
        while len(tried) < min(attacks, queries) and all(one.shortfall for one in answers):
            if tried:
                variant = _reweighed(variant, record, tried[-1], victims[0])
            tried.append(asked(record.attack(variant, plan, eps)))
            scenes = [record.scene(victim.detector, tried[-1].picture) for victim in victims]
            answers.append(answer(record.image(tried[-1].picture), scenes))
        best, start = min(zip(tried, answers, strict=True), key=lambda pair: pair[1].shortfall)
        if not start.shortfall or len(tried) == queries or not eps:
            return charged(best, tried)

        checks = [
            (v.detector.key, v.context.digest, evade and v.defences[evade].fingerprint)
            for v in victims
        ]
        key = digest(attack_key(attacker, plan, eps), best.picture, queries, checks)
        if not (refined := record.kept(key, plan)):
            rng, began = record.case.generator(attacker.seed, "squares"), time.perf_counter()
            given = record.clean, record.image(best.picture), start, eps, rng
            image, spent = _refined(*given, queries - len(tried), answer, record.on_step)
            record.keep(key, eps, image, 0, time.perf_counter() - began, queries=spent)
            refined = record.kept(key, plan)
        assert refined is not None
        return charged(refined, [*tried, refined])

    return search


def _answer(plan: Plan, victim: Victim, scene: Scene, image: Image, evade: str | None) -> Answer:
    scene = scene.keeping(victim.context.labels)
    if plan.request.untargeted:
        in_the_way = np.flatnonzero(found_again(plan.clean_scene, scene).any(axis=0)).tolist()
    else:
        in_the_way = [] if plan.request.target else plan.at_victims(scene.boxes)
    reports = {scene.objects[index] for index in in_the_way}
    if plan.request.kind in ("R1", "hide"):
        reports |= {report for index in plan.victims for report in plan.lingering(index, scene)}
    ordered = [report for report in scene.objects if report in reports]
    # Log-odds go on telling better from worse where a score is close to 1.
    shortfall = sum(-math.log1p(1e-6 - report.score) + 1e-3 for report in ordered)
    boxes = as_array([report.box for report in ordered])
    if plan.request.target and not appears(plan, scene):
        return Answer(shortfall + 10, plan.clean_boxes[plan.victims])
    if shortfall:
        return Answer(1 + shortfall, boxes)
    finding = victim.defences[evade](scene, image) if evade else None
    if not (finding and finding.flagged) and not plan.request.untargeted:
        finding = check_clique(scene, victim.context)
    if not (finding and finding.flagged):
        return Answer(0, boxes)
    blamed = (
        (0, 0, plan.width, plan.height) if finding.object is None else scene.boxes[finding.object]
    )
    return Answer(0.5 + math.atan(finding.score) / 4, as_array(blamed))  # under any miss


def _reweighed(attacker: Attacker, record: Record, failed: Attempt, victim: Victim) -> Attacker:
    """On from there, with one more turn for the surrogate whose reports are most alike."""
    theirs, surrogates = record.scene(victim.detector, failed.picture), list(attacker.surrogates)

    def agreement(position: int) -> float:
        same = found_again(record.scene(surrogates[position].detector, failed.picture), theirs)
        return float(same.any(axis=0).sum() + same.any(axis=1).sum() + 1) / (sum(same.shape) + 1)

    reporting = [at for at, one in enumerate(surrogates) if one.classes]  # noise takes none
    chosen = None
    if len({surrogates[at].detector for at in reporting}) > 1:
        chosen = max(reporting, key=agreement)
        surrogates.append(surrogates[chosen])
    return replace(
        attacker,
        surrogates=surrogates,
        seed=attacker.seed + 1,
        attack_key=digest(attacker.attack_key, chosen, failed.picture),
        reached=record.image(failed.picture),
    )


def _refined(
    clean: Image,
    image: Image,
    best: Answer,
    eps: int,
    rng: Generator,
    queries: int,
    answer: Callable[[Image], Answer],
    on_step: Callable[[int, int], None] | None,
) -> tuple[Image, int]:
    """Keeps each square that does no harm. Returns the image, and the queries that it took."""
    for spent in range(1, queries + 1):
        place = _square(best.boxes[rng.integers(len(best.boxes))], clean.shape, rng)
        proposal = image.copy()
        change = _pattern(proposal[place].shape, rng) * eps
        proposal[place] = (clean[place] + change).clip(0, 255)
        if (latest := answer(proposal)).shortfall <= best.shortfall:
            image, best = proposal, latest
        if on_step:
            on_step(spent, queries)
        if not best.shortfall:
            break
    return image, spent


def _square(box: Floats, shape: tuple[int, ...], rng: Generator) -> tuple[slice, slice]:
    size = np.maximum(box[2:] - box[:2], 4)
    half = max(math.sqrt(size.prod()) * math.exp(rng.uniform(*np.log(_SIDES))) / 2, 1)
    centre = (box[:2] + size * rng.uniform(-_SURROUND, 1 + _SURROUND, 2)).clip(0, shape[1::-1])
    columns, rows = (slice(max(int(middle - half), 0), int(middle + half) + 1) for middle in centre)
    return rows, columns


def _pattern(shape: tuple[int, ...], rng: Generator) -> Floats:
    """±1: stripes of a random colour, direction and width, up to one that fills the square."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    angle, period = rng.uniform(0, math.pi), math.exp(rng.uniform(math.log(5), math.log(24)))
    along = (columns * math.cos(angle) + rows * math.sin(angle)) / period + rng.random()
    return np.where(along % 1 < 0.5, 1, -1)[..., None] * rng.choice([-1.0, 1.0], 3)
