import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from context.made_up import graph_context, pspm_of, random_scene, row_of
from planners.planning import planned

from trompe.context import load_context
from trompe.errors import TrompeError
from trompe.planners import PLANNERS, load_planner, start_plan
from trompe.planners.zqa import few_query_plans
from trompe.storage.digests import generator
from trompe.values.request import Request
from trompe.values.scene import Object, Scene

COCO = load_context()
PSPM = pspm_of(COCO.labels, np.random.default_rng(0).random((80, 80)))
TABLE = row_of("cup", "spoon", "dining table", "person")
ZEBRA = Request("zebra", 0)


def test_single_changes_one_object_and_same_changes_all():
    single = planned("single", TABLE, ZEBRA, COCO)
    assert single.labels == ["zebra", *TABLE.labels[1:]]
    placement = COCO.placement.density("zebra", TABLE.centres[0])[0]
    assert single.measures == {"consistent": False, "changes": 1, "placement": placement}
    assert planned("same", TABLE, Request("zebra", count=2), COCO).labels == ["zebra"] * 4


@pytest.mark.parametrize(
    ("planner", "expected"), [("agnostic", 6), ("zqa", 4), ("zqa,literal=true", 4)]
)
def test_draws_are_uniform(planner, expected):
    counts = np.ones((6, 6), int)
    counts[0, 4:] = counts[4:, 0] = 0
    case = row_of("fox", "fox"), Request("ant", 0), graph_context(counts)
    drawn = Counter(planned(planner, *case, seed).labels[1] for seed in range(300))
    assert len(drawn) == expected and min(drawn.values()) > 0.7 * 300 / expected


@pytest.mark.parametrize("planner", ["agnostic", "zqa", "zqa-pspm", "few-query"])
def test_what_overlaps_the_victim_takes_the_target(planner):
    scene = Scene(99, 99, [Object("cup", (0, 0, 10, 10)), Object("bowl", (0, 0, 10, 3))])
    assert planned(planner, scene, ZEBRA, COCO, pspm=PSPM).labels == ["zebra", "zebra"]


def test_literal_zqa_fits_the_target_but_often_not_itself():
    plans = [planned("zqa,literal=true", TABLE, ZEBRA, COCO, seed) for seed in range(30)]
    assert all(COCO.cooccurrence.count(name, "zebra") for plan in plans for name in plan.labels)
    assert not all(plan.measures["consistent"] for plan in plans)


def test_literal_zqa_pspm_takes_the_best_of_t():
    plan = planned("zqa-pspm,literal=true", TABLE, ZEBRA, COCO, pspm=PSPM)
    companions = [name for name in COCO.labels if COCO.cooccurrence.count(name, "zebra")]
    for item in plan.objects[1:]:
        assert PSPM.chance(item.was, item.label) == PSPM.table([item.was], companions).max()


def test_few_query_changes_one_more_helper_each_time():
    plans = list(few_query_plans(TABLE, ZEBRA, COCO, generator(0)))
    assert len(plans) == 4 and plans[0].labels == planned("few-query", TABLE, ZEBRA, COCO).labels
    for k, plan in enumerate(plans):
        assert plan.labels == plans[-1].labels[: k + 1] + TABLE.labels[k + 1 :]
    assert set(plans[-1].labels) <= set(COCO.cooccurrence.companions(["zebra"]))


def test_joint_without_a_scene_model_changes_only_what_it_must_and_to_what_fits_there():
    plan = planned(
        "joint", row_of("cup", "spoon", "person"), ZEBRA, replace(COCO, scene_model=None)
    )
    assert [item.changes for item in plan.objects] == [True, True, False]
    assert COCO.at(2).cooccurrence.is_consistent(plan.labels) and not plan.notes
    label, centre = plan.labels[1], row_of("cup", "spoon", "person").centres[1]
    assert COCO.placement.log_density(label, centre) >= COCO.placement.floor(label)


def test_joint_says_when_it_lowers_its_margin():
    context = graph_context([[0, 3], [3, 0]])
    plan = planned("joint,margin=8", row_of("bee", "bee"), Request("ant", 0), context)
    assert plan.measures["margin"] == 2 and "margin of 8" in plan.notes[0]


@pytest.mark.parametrize(
    "planner", ["zqa", "joint", *(f"zqa-pspm,criterion={c}" for c in ("each", "mean", "min"))]
)
def test_crowded_scenes_get_cliques(planner):
    scene = random_scene(np.random.default_rng(0), COCO.labels, 100)
    assert planned(planner, scene, ZEBRA, COCO, pspm=PSPM).measures["consistent"]


def test_a_hopeless_search_ends_and_says_so():
    edges = np.triu(np.random.default_rng(0).random((200, 200)) < 0.9, k=1)
    context = graph_context(edges + edges.T + 0, [f"part {n}" for n in range(200)])
    plan = planned("zqa", row_of(*["part 1"] * 44), Request("part 0", 0), context)
    assert "within the search's limit" in plan.notes[0]


@pytest.mark.parametrize("planner", [name for name in PLANNERS if name not in ("glow", "same")])
def test_with_one_label_r3_hides_the_spare_objects(planner):
    case = row_of("ant", "ant", "ant"), Request("ant", count=1), graph_context([[5]])
    assert planned(planner, *case, pspm=pspm_of(["ant"], [[1.0]])).labels == ["ant"]


def test_hiding_bypasses_the_planner_and_leaves_a_consistent_scene():
    scene = row_of("cup", "spoon", "zebra", "cup", "spoon")
    plan = planned("glow", scene, Request(hide="cup"), COCO)
    assert plan.victims == [0, 3] and plan.labels == ["spoon", "spoon"] and "zebra" in plan.notes[0]
    assert planned("zqa", scene, Request(hide=True), COCO).labels == []
    assert planned("zqa", TABLE, Request(hide=True, object=1), COCO).victims == [1]


def test_a_users_planner_is_loaded_from_a_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from trompe.planners import start_plan\n"
        "def plan(scene, request, context, rng, label):\n"
        "    plan = start_plan(scene, request, context)\n"
        "    return plan.relabel(dict.fromkeys(plan.helpers, label)).noting(luck=rng.integers(1))\n"
    )
    planner = load_planner("python:mine.py:plan,label=Sofa", tmp_path)
    plan = planned(planner, TABLE, ZEBRA, COCO)
    assert plan.labels == ["zebra", "couch", "couch", "couch"] and planner.source_hash
    assert json.loads(json.dumps(plan.to_dict()))["measures"]["luck"] == 0
    assert planned(planner, TABLE, Request("couch", count=2), COCO).labels.count("couch") == 2


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda plan: plan.labels, "not a Plan"),
        (lambda plan: plan.relabel({1: "zebr"}), 'did you mean "zebra"'),
        (lambda plan: plan.relabel({0: "cat"}), "do not meet the request"),
        (lambda plan: replace(plan, width=1), "another image size"),
        (lambda plan: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_users_bad_plan_is_explained(spoil, message):
    with pytest.raises(TrompeError, match=message):
        planned(lambda *case: spoil(start_plan(*case[:3])), TABLE, ZEBRA, COCO)


@pytest.mark.parametrize(
    ("planner", "message"),
    [
        ("zqa-pspm", "trompe pspm build"),
        ("joint,pspm=m.pspm", "--pspm FILE"),
        ("joint,margin=-1", "margin"),
        ("zqa-pspm,criterion=best", "'each', 'mean' or 'min'"),
        ("glov", 'did you mean "glow"'),
    ],
)
def test_bad_options_are_explained(planner, message):
    with pytest.raises(TrompeError, match=message):
        planned(planner, TABLE, ZEBRA, COCO)


def test_planning_imports_nothing_slow():
    script = (
        "import sys, trompe.planners as planners, trompe.defences.clique, trompe.defences.layout\n"
        "for name in planners.PLANNERS: planners.load_planner(name)\n"
        "print(*{'torch', 'sklearn', 'scipy', 'transformers'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()
