import io
import subprocess
import sys

import PIL.Image
import pytest
import torch

import toy
import trompe

IMAGE, BOXES = toy.picture(["cup", "spoon", "person"])
ZEBRA = trompe.Request("zebra", "cup")


@pytest.fixture
def attack(toy_world):
    def run(request=ZEBRA, victims=(), **settings):
        return trompe.attack(
            IMAGE, request, toy_world.detector, victims, context=toy_world.context, **settings
        )

    return run


def test_a_lone_change_is_caught_and_a_planned_scene_is_not(attack):
    (alone,), (planned,) = attack(planner="single").verdicts, attack().verdicts
    assert (alone.outcome, planned.outcome) == ("caught", "fooled")
    assert '"spoon" and "zebra" were never seen together' in alone.reason
    assert (planned.followed, planned.strays) == (1, 0)


def test_whitebox_stops_early_and_says_what_it_does_not_show(attack):
    result = attack()
    assert 0 < result.steps < 30
    assert any("nothing of other detectors" in note for note in result.notes)


def test_another_victim_makes_transfer_the_default(attack, toy_world):
    def chosen(victim):
        return attack(victims=victim, steps=1).settings["perturber"]["name"]

    assert chosen(toy_world.detector) == "whitebox"
    assert chosen(f"{toy_world.detector},seed=1") == "transfer"


def test_an_ensemble_with_another_label_order_fools_both(toy_world):
    backwards = trompe.wrap(toy.Toy(gain=1.2, labels=toy.LABELS[::-1]))
    result = trompe.attack(IMAGE, ZEBRA, [toy_world.detector, backwards], context=toy_world.context)
    assert [verdict.fooled for verdict in result.verdicts] == [True, True]


@pytest.mark.parametrize("perturber", ["whitebox", "pgd", "tog"])
@pytest.mark.parametrize(
    ("request_", "labels"),
    [
        (trompe.Request(hide="cup"), ["person", "spoon"]),
        (trompe.Request(hide="all"), []),
        (trompe.Request(hide=True, object=BOXES[1]), ["cup", "person"]),
    ],
)
def test_hiding(attack, perturber, request_, labels):
    result = attack(request_, perturber=perturber, steps=12)
    assert result.fooled
    assert sorted(result.verdicts[0].scene.labels) == labels


def test_a_count_beyond_the_objects_adds_boxes(attack):
    result = attack(trompe.Request("zebra", count=4), eps=20)
    assert result.verdicts[0].scene.labels.count("zebra") == 4
    assert result.fooled


def test_a_request_that_the_clean_image_meets_does_not_count(attack):
    (verdict,) = attack(trompe.Request("cup", "cup")).verdicts
    assert (verdict.hit, verdict.already_met, verdict.fooled) == (True, True, False)


def test_few_query_changes_one_more_helper_a_query(attack):
    result = attack(planner="few-query")
    assert result.fooled
    assert result.queries > 1
    assert sum(item.changes for item in result.plan.objects) <= result.queries
    assert attack(planner="few-query", retries=0).verdicts[0].outcome == "caught"


def test_the_smallest_eps_fools_and_one_less_does_not(attack):
    result = attack(eps="min", steps=15)
    assert result.fooled
    assert not attack(eps=result.eps - 1, steps=15).fooled


@pytest.mark.parametrize("options", [{"mim": True}, {"dim": True}, {"step_size": 1}])
def test_options_of_pgd_change_it_and_it_still_works(attack, options):
    plain, varied = attack(perturber="pgd", steps=30), attack(perturber="pgd", steps=30, **options)
    assert (plain.image != varied.image).any()
    assert varied.verdicts[0].hit


def test_a_batch_that_does_not_fit_in_memory_is_halved(toy_world, monkeypatch):
    monkeypatch.setattr("trompe.engine.attacker.Attacker.batch_size", 8)  # as on a GPU
    sizes = []

    def cramped(images, plans, surrogates, eps, rngs):
        sizes.append(len(images))
        if len(images) > 2:
            raise trompe.TrompeError(
                "as a user's detector reports it"
            ) from torch.OutOfMemoryError()
        return [(image, 0) for image in images]

    campaign = trompe.campaign(toy_world.detector, context=toy_world.context, perturber=cramped)
    assert len(campaign.run([campaign.prepare(IMAGE, ZEBRA)] * 5)) == 5
    assert sizes == [5, 2, 3, 1, 2]


def test_a_result_shows_itself_in_a_notebook(attack):
    assert PIL.Image.open(io.BytesIO(attack()._repr_png_())).width > 3 * IMAGE.shape[1]


def test_a_mistyped_setting_gets_a_suggestion(attack):
    with pytest.raises(trompe.TrompeError, match='did you mean "planner"'):
        attack(planer="zqa")


def test_every_public_name_exists():
    assert all(getattr(trompe, name) for name in trompe.__all__)


def test_the_light_commands_do_not_import_torch(tmp_path):
    scene = tmp_path / "scene.json"
    scene.write_text(
        '{"width": 9, "height": 9, "objects": [{"label": "cup", "box": [0, 0, 4, 4]}]}'
    )
    commands = [["--help"], ["plan", str(scene), "--target", "far"], ["check", str(scene)]]
    script = (
        "import sys; from trompe.cli import run; "
        f"print([run(c) for c in {commands!r}], 'torch' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == "[0, 0, 0] False"


@pytest.mark.parametrize("settings", [{"planner": "few-query"}, {"eps": "min"}])
def test_a_method_that_loops_gives_the_same_for_several_jobs_as_for_one(toy_world, settings):
    campaign = trompe.campaign(toy_world.detector, context=toy_world.context, steps=12, **settings)
    job = campaign.prepare(IMAGE, ZEBRA)
    alone, *together = [*campaign.run([job]), *campaign.run([job, job])]
    assert [(r.plan, r.eps, r.queries) for r in together] == [
        (alone.plan, alone.eps, alone.queries)
    ] * 2
