"""Our own planner: the plan that is easiest to carry out, among those that look natural."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from trompe.context import Context, Pspm
from trompe.context.scene_model import SceneModel, in_shares, questions_about, without_labels
from trompe.errors import TrompeError
from trompe.planners.cliques import CUT_SHORT, LabelGraph, best_clique
from trompe.planners.helpers import preference_order, settled_labels, without_spare_targets
from trompe.planners.scene_search import SceneSearch
from trompe.planners.start import barred_labels, start_plan
from trompe.planners.zqa import labelled_from
from trompe.plugins.traits import declares
from trompe.values.boxes import Floats, Ints, iou
from trompe.values.labels import label_key
from trompe.values.plan import MATCH_IOU, Plan
from trompe.values.request import Request
from trompe.values.scene import Scene

_LEAST_CHANCE = 1e-3
_ODD_PLACE = 1_000.0  # dearer than many changes, so a label sits oddly only as a last resort
_QUESTIONS_AN_OBJECT, _MOST_QUESTIONS = 720, 30_000


@declares(revision=2, reads_scene_model=True)
def plan_joint(
    scene: Scene,
    request: Request,
    context: Context,
    rng: Generator,
    pspm: Pspm | None = None,
    *,
    margin: int = 2,
    headroom: float = 2.5,
) -> Plan:
    """The cheapest plan whose pairs were all seen over η + `margin` times, and which the context's
    scene model, if it has one, scores `headroom` nats under its threshold.
    """
    if margin < 0:
        raise TrompeError(f"the margin is a number of times that a pair was seen, so not {margin}")
    if not math.isfinite(headroom):
        raise TrompeError(f"the headroom is a number of nats, so not {headroom}")
    start = start_plan(scene, request, context)
    if (model := context.scene_model) is None:
        return _cheapest_clique(start, scene, context, pspm, margin)

    goal, searches = model.threshold - headroom, []
    for plan in _choices_of_victims(start, scene, model):
        sources = [item.was or str(item.label) for item in plan.objects]
        costs = _change_costs(sources, list(context.labels), context, pspm)
        searches.append(SceneSearch(plan, context, model, costs, margin, goal))
    questions = min(_QUESTIONS_AN_OBJECT * max(len(start.objects), 6), _MOST_QUESTIONS)
    outcomes = ((search.best(questions // len(searches)), search) for search in searches)
    best, search = min(outcomes, key=lambda pair: pair[0].cost)
    plan = search.plan_of(best.draft).noting(scene_score=best.score)
    if best.score > model.threshold:
        plan = plan.noting(
            "No plan was found that passes the context's own scene model: this one scores "
            f"{best.score:.1f}, and the threshold is {model.threshold:.1f}."
        )
    if pair := context.cooccurrence.offending_pair(plan.labels):
        plan = plan.noting(f"No consistent plan was found; in this one, {pair}.")
    return plan


def _choices_of_victims(start: Plan, scene: Scene, model: SceneModel) -> list[Plan]:
    """Where the request leaves them open: the objects that the targets suit best in this company,
    those that they suit best by box alone, and GLOW's choice.
    """
    if start.request.kind == "R1" or not start.helpers:
        return [start]
    labels, every = np.array(model.labels.positions(scene.labels)), np.arange(len(scene.objects))
    boxes, aspect = in_shares(scene.boxes[None], scene.width, scene.height)
    told = questions_about(0 * every, every, labels[None], boxes, aspect)
    targets = [str(start.objects[index].label) for index in start.victims]
    choices = [dict(zip(start.victims, targets, strict=True))]
    for asked in (told, without_labels(told)):
        chances, chosen = model.log_chances(asked).astype(np.float64), {}
        chances[every, labels] = 1  # nothing is easier than what is so already
        for target in sorted(targets, key=label_key):
            index = int(chances[:, model.labels.position(target)].argmax())
            chosen[index] = target
            chances -= _ODD_PLACE * (iou(scene.boxes, scene.objects[index].box) > MATCH_IOU)
            chances[index] = -np.inf
        if chosen not in choices:
            choices.append(chosen)
    return [_with_victims(start, chosen) for chosen in choices]


def _with_victims(plan: Plan, targets: dict[int, str]) -> Plan:
    objects = tuple(
        replace(item, label=targets.get(at, item.was), role="victim" if at in targets else "helper")
        for at, item in enumerate(plan.objects)
    )
    return replace(plan, objects=objects)


def _cheapest_clique(
    plan: Plan, scene: Scene, context: Context, pspm: Pspm | None, margin: int
) -> Plan:
    """With no scene model: labels in usual places and numbers.

    Where there are none, the margin is halved down to 0, and then the numbers are let go.
    """
    free = sorted(plan.helpers, key=lambda index: -plan.objects[index].score)
    settled, barred = settled_labels(plan, free), barred_labels(plan)
    graph = LabelGraph(context, settled, barred)
    if not free or not graph.names:
        return without_spare_targets(plan, context)

    sources = [scene.labels[index] for index in free]
    costs = _change_costs(sources, graph.names, context, pspm)
    placement, centres = context.placement, scene.centres[free]
    odd = [placement.log_density(name, centres) < placement.floor(name) for name in graph.names]
    gains = -(costs + _ODD_PLACE * (np.transpose(odd) & (costs > 0)))
    preferences = preference_order(gains, sources, graph.names, context)
    usual = _capacities(scene, settled, graph.names, context)
    halvings = [margin >> shift for shift in range(margin.bit_length() + 1)]
    for kept, capacities in [*((kept, usual) for kept in halvings), (0, None)]:
        strict = LabelGraph(context.at(context.cooccurrence.eta + kept), settled, barred)
        if not strict.has_clique(len(free)):
            continue
        found = best_clique(strict, gains, preferences, capacities=capacities)
        if found.labels is None:
            continue
        concessions = {
            f"No plan was found with a margin of {margin}; this one has {kept}.": kept < margin,
            "No plan was found in which every label has a usual number.": capacities is None,
            CUT_SHORT: not found.proven,
        }
        plan = plan.noting(*(note for note, made in concessions.items() if made), margin=kept)
        return labelled_from(strict, plan, free, found.labels, context)
    return labelled_from(graph, plan, free, graph.label_in_turn(list(preferences)), context)


def _change_costs(
    sources: list[str], labels: list[str], context: Context, pspm: Pspm | None
) -> Floats:
    """[helpers, labels]: 0 to stay, and to change 1 plus how hard that change is."""
    rows, columns = context.labels.positions(sources), context.labels.positions(labels)
    if pspm is not None:
        hardness = -np.log(np.maximum(pspm.table(sources, labels), _LEAST_CHANCE))
    elif context.distances is not None:
        hardness = context.distances[np.ix_(rows, columns)] / 2  # GLOW: near labels are easier
    else:
        hardness = np.zeros((len(rows), len(columns)))
    return np.where(np.equal.outer(rows, columns), 0, 1 + hardness)


def _capacities(scene: Scene, settled: list[str], labels: list[str], context: Context) -> Ints:
    """How many helpers may take each label. As many as the scene really has is never too many."""
    real, used = Counter(map(label_key, scene.labels)), Counter(map(label_key, settled))
    usual = context.multiplicity.most_plausible
    return np.array(
        [max(usual(name), real[label_key(name)]) - used[label_key(name)] for name in labels]
    )
