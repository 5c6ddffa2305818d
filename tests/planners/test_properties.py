"""What holds for any context graph, with brute force over all labellings as the oracle."""

from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from context.made_up import ANIMALS, graph_context, pspm_of, random_scene, reordered, zoo
from hypothesis import given, settings, strategies as st
from planners.planning import planned

from trompe.planners import PLANNERS, start_plan
from trompe.values.boxes import iou
from trompe.values.request import Request

SEEDS = st.integers(0, 2**32)
VARIANTS = [*PLANNERS, "zqa,literal=true", "zqa-pspm,literal=true", "glow,literal=true"]
VARIANTS += ["zqa-pspm,criterion=mean", "zqa-pspm,criterion=min"]


def random_case(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 6, (6, 6)) * (rng.random((6, 6)) < rng.choice([0.5, 0.7, 0.9]))
    counts[np.diag_indices(6)] *= rng.random(6) < rng.choice([0, 0.3, 1])
    context = graph_context(np.triu(counts) + np.triu(counts, 1).T, most=rng.integers(1, 4, 6))
    scene = random_scene(rng, ANIMALS, rng.integers(1, 6))
    a, b = rng.choice(ANIMALS, 2, replace=False).tolist()
    request = [
        Request(a, "random"),
        Request(a),
        Request(a, count=1),
        Request(a, count=2),
        Request((a, b)),
    ]
    pspm = pspm_of(ANIMALS, rng.integers(1, 10, (6, 6)) / 10)  # coarse, so that there are ties
    return scene, request[rng.integers(5)], context.at(rng.choice([0, 0, 1])), pspm


def all_cliques(scene, request, context, forced_overlaps=True):
    start = start_plan(scene, request, context)
    close = iou(start.objects[start.victims[0]].box, start.boxes)[0] >= 0.3
    choices = []
    for item, overlaps in zip(start.objects, close, strict=True):
        if item.role == "victim":
            choices.append([item.label])
        elif request.kind == "R3":
            choices.append(sorted(set(ANIMALS) - set(request.targets)))
        else:
            choices.append(request.targets if overlaps and forced_overlaps else ANIMALS)
    graph = context.cooccurrence
    edges = {pair for pair in product(ANIMALS, repeat=2) if graph.count(*pair) > graph.eta}
    return [list(labels) for labels in product(*choices) if edges >= set(combinations(labels, 2))]


@settings(max_examples=200)
@given(SEEDS)
def test_zqa_gives_a_clique_whenever_one_exists(seed):
    scene, request, context, _ = random_case(seed)
    plan = planned("zqa", scene, request, context, seed)
    cliques = all_cliques(scene, plan.request, context)
    assert plan.measures["consistent"] == bool(cliques)
    assert plan.labels in cliques or "No consistent plan exists" in plan.notes[-1]


@settings(max_examples=200)
@given(SEEDS, st.sampled_from(["each", "mean", "min"]))
def test_zqa_pspm_gives_the_best_clique_by_its_criterion(seed, criterion):
    scene, request, context, pspm = random_case(seed)
    plan = planned(f"zqa-pspm,criterion={criterion}", scene, request, context, seed, pspm)
    cliques = all_cliques(scene, plan.request, context)
    assert plan.measures["consistent"] == bool(cliques)
    close = iou(plan.objects[plan.victims[0]].box, plan.boxes)[0] >= 0.3
    free = [at for at in plan.helpers if request.kind == "R3" or not close[at]]

    def merit(labels):
        pairs = [(scene.labels[at], labels[at]) for at in free]
        chances = [pspm.chance(*pair) for pair in pairs]
        if criterion == "each":
            counts = [context.cooccurrence.count(*pair) for pair in pairs]
            names = [-ANIMALS.index(label) for _, label in pairs]
            return list(zip(chances, counts, names, strict=True))
        return round(sum(chances), 6) if criterion == "mean" else min(chances, default=0)

    if cliques:
        assert plan.labels in cliques and merit(plan.labels) == max(map(merit, cliques))


@settings(max_examples=200)
@given(SEEDS, st.booleans())
def test_joint_gives_the_cheapest_clique_of_usual_numbers(seed, with_pspm):
    scene, request, context, pspm = random_case(seed)
    plan = planned("joint,margin=0", scene, request, context, seed, pspm if with_pspm else None)
    cliques = all_cliques(scene, plan.request, context, forced_overlaps=False)
    assert plan.measures["consistent"] == bool(cliques)

    def is_usual(labels):
        most = context.multiplicity.most_plausible
        taken = {labels[at] for at in plan.helpers}
        return all(
            labels.count(name) <= max(most(name), scene.labels.count(name)) for name in taken
        )

    def cost(labels):
        changes = [(scene.labels[at], labels[at]) for at in plan.helpers]
        return sum(1 - with_pspm * np.log(pspm.chance(a, b)) for a, b in changes if a != b)

    if best := list(filter(is_usual, cliques)) or cliques:
        assert plan.labels in best and cost(plan.labels) == pytest.approx(min(map(cost, best)))


def with_layouts(context):
    return replace(
        context, layouts=zoo().layouts, placement=zoo().placement, distances=np.eye(6)[::-1]
    )


@pytest.mark.parametrize("planner", VARIANTS)
@settings(max_examples=20)
@given(
    seed=SEEDS, order=st.permutations(range(6)), target=st.sampled_from([None, "random", "near"])
)
def test_no_plan_depends_on_the_order_of_the_labels(planner, seed, order, target):
    scene, request, context, pspm = random_case(seed)
    request, context = replace(request, target=target or request.target), with_layouts(context)
    shuffled = pspm_of([ANIMALS[at] for at in order], pspm.chances[np.ix_(order, order)])
    first = planned(planner, scene, request, context, seed, pspm)
    assert first == planned(planner, scene, request, reordered(context, order), seed, shuffled)


@pytest.mark.parametrize("planner", [name for name in VARIANTS if name != "same"])
@settings(max_examples=20)
@given(seed=SEEDS, target=st.sampled_from(["ant", "bee,cow"]), count=st.integers(1, 4))
def test_r3_plans_exactly_n_of_each_target(planner, seed, target, count):
    _, _, context, pspm = random_case(seed)
    scene = random_scene(np.random.default_rng(seed), ANIMALS[:4], seed % 9)
    plan = planned(planner, scene, Request(target, count=count), with_layouts(context), seed, pspm)
    assert {Counter(plan.labels)[name] for name in target.split(",")} == {count}
    assert len(plan.labels) == len(plan.objects)
