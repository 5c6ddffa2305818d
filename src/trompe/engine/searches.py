"""A search repeats an attack, looks at verdicts in between, and is an attack itself."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from trompe.defences.defence import Defence
from trompe.detectors.tensors import as_image
from trompe.engine.attacker import Attacker
from trompe.engine.store import Attempt, Record
from trompe.engine.verdict import Victim, meets
from trompe.perturbers.descent import ExtraLoss
from trompe.values.plan import Plan

Attack = Callable[[Record, Plan, int, Sequence[Victim]], Attempt]


def once(attacker: Attacker) -> Attack:
    """The attack that searches wrap. It passes no victim on."""
    return lambda record, plan, eps, _: record.attack(attacker, plan, eps)


def few_query(attack: Attack, attacker: Attacker, retries: int) -> Attack:
    """ZQA's baseline that may ask the victims: "Few-Query k" has k retries."""

    def search(record: Record, _: Plan, eps: int, victims: Sequence[Victim]) -> Attempt:
        tried = []
        for plan in islice(attacker.further_plans(record.case), retries + 1):
            tried.append(asked(attack(record, plan, eps, victims)))
            if _fools(record, victims, tried[-1]):
                break
        return charged(tried[-1], tried)

    return search


def smallest_eps(attack: Attack, surrogates: Sequence[Victim]) -> Attack:
    """Doubles ε until the surrogates are fooled, then bisects. It never asks a victim.

    One ε less was tried and failed, but a stronger attack might not have.
    """

    def search(record: Record, plan: Plan, highest: int, victims: Sequence[Victim]) -> Attempt:
        tried, failed, best = [], 0, None
        while failed + 1 < (best.eps if best else highest + 1):
            eps = (failed + best.eps) // 2 if best else min(max(2 * failed, 1), highest)
            tried.append(attack(record, plan, eps, victims))
            if _fools(record, surrogates, tried[-1]):
                best = tried[-1]._replace(found_minimum=True)
            else:
                failed = eps
        return charged(best or tried[-1], tried)

    return search


def evading(attack: Attack, defence: str) -> Attack:
    """Faint perturbations are harder to notice, so a third of ε is tried first."""

    def search(record: Record, plan: Plan, eps: int, victims: Sequence[Victim]) -> Attempt:
        tried, merits = [], []
        for budget in (-(-eps // 3), eps):
            tried.append(latest := asked(attack(record, plan, budget, victims)))
            findings = (record.findings(victim, latest.picture).get(defence) for victim in victims)
            unnoticed = not any(finding and finding.flagged for finding in findings)
            merits.append(_fools(record, victims, latest) * (1 + unnoticed))
            if merits[-1] == 2:
                break
        return charged(tried[-1] if merits[-1] >= merits[0] else tried[0], tried)

    return search


def penalty_until_unnoticed(defence: Defence) -> ExtraLoss:
    """Zero once the real defence passes an image that meets the request, so a descent can stop."""

    def loss(image: Any, plan: Plan, _: object) -> Any:
        assert defence.detector is not None
        scene = defence.detector.detect(pixels := as_image(image))
        if meets(plan, scene) and not defence(scene, pixels).flagged:
            return image.new_zeros(())
        return defence.penalty(image, plan)

    return loss


def _fools(record: Record, victims: Sequence[Victim], attempt: Attempt) -> bool:
    verdicts = (record.verdict(victim, attempt, defended=False) for victim in victims)
    return all(verdict.fooled or verdict.already_met for verdict in verdicts)


def asked(attempt: Attempt) -> Attempt:
    return attempt._replace(queries=attempt.queries + 1)


def charged(best: Attempt, tried: Sequence[Attempt]) -> Attempt:
    steps, queries = sum(one.steps for one in tried), sum(one.queries for one in tried)
    return best._replace(steps=steps, seconds=sum(one.seconds for one in tried), queries=queries)
