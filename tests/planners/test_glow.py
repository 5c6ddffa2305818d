import numpy as np
import pytest
from context.made_up import ANIMALS, context_of, random_scene, row_of, zoo, zoo_scenes
from planners.plain_glow import agrees, plain_glow
from planners.planning import planned

from trompe.context import load_context
from trompe.errors import TrompeError
from trompe.planners import layout_match, start_plan
from trompe.values.request import Request


def test_glow_equals_a_plain_loop_on_200_varied_requests(monkeypatch):
    monkeypatch.setattr(layout_match, "_FIRST_BATCH", 30)  # so that few layouts take many batches
    rng = np.random.default_rng(1)
    for case in range(200):
        scene = random_scene(rng, ANIMALS, rng.choice([0, 1, 2, 3, 4, 6, 9, 22, 27, 40]))
        if case % 10 == 0:
            scene = zoo_scenes()[case // 10]  # it is among the layouts twice
        a, b = rng.choice(ANIMALS, 2, replace=False).tolist()
        requests = [Request(a), Request(a, count=int(rng.integers(1, 5))), Request((a, b, a))]
        requests += [Request(a, "random")] * bool(scene.objects)
        literal, weight = rng.random() < 0.3, rng.choice([1, 1, 1, 0, 0.2, 5])
        request = requests[rng.integers(len(requests))]
        plan = planned(f"glow,literal={literal},weight={weight}", scene, request, zoo())
        expected = plain_glow(
            start_plan(scene, plan.request, zoo()), zoo().layouts, literal, weight
        )
        assert agrees(plan, expected), (case, plan.measures, expected)


def test_helpers_take_the_labels_of_the_image_that_is_named():
    context = context_of(row_of("cow", "ant", "bee"), *[row_of("ant", "cow", "dog")] * 2)
    plan = planned("glow", row_of("fox", "fox", "fox"), Request("ant", 0), context)
    assert plan.labels == ["ant", "cow", "dog"]
    assert plan.measures["layout_id"] == 101 and "1.jpg" in plan.notes[0]
    assert plan.measures["layout_score"] == pytest.approx(1, abs=1e-5)


def test_only_the_literal_method_uses_one_box_twice():
    case = row_of("fox", "fox"), Request("ant", 0), context_of(row_of("ant"))
    assert planned("glow,literal=true", *case).labels == ["ant", "ant"]
    assert planned("glow", *case).labels == ["ant", "fox"]
    assert "only 1 of the 2 objects" in planned("glow", *case).notes[1]


def test_targets_that_no_image_holds_leave_the_helpers_alone():
    context = context_of(row_of("ant"), row_of("bee"))
    plan = planned("glow", row_of("fox", "fox", "fox"), Request("ant,bee"), context)
    assert sorted(plan.labels) == ["ant", "bee", "fox"]
    assert "no layout to follow" in plan.notes[-1]


def test_without_layouts_the_error_gives_the_download_and_the_command():
    with pytest.raises(TrompeError, match=r"annotations_trainval2017\.zip.*trompe context build"):
        planned("glow", row_of("cat"), Request("dog"), load_context())
    with pytest.raises(TrompeError, match="0 or more"):
        planned("glow,weight=-1", row_of("ant"), Request("dog"), zoo())
