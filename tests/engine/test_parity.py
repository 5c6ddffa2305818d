"""`attack` and a study take one path, so they agree on whole verdicts."""

import json
from functools import partial

import pytest
from studies.lab import DEFENCE, Lab, lines

import toy
import trompe
from trompe.values.images import save_image


@pytest.fixture
def lab(tmp_path, toy_world):
    return Lab(tmp_path, toy_world)


def context_with(lab, name, labels):
    document = json.loads((lab.world.folder / "train/_annotations.coco.json").read_text())
    kept = [toy.LABELS.index(label) for label in labels]
    document["annotations"] = [a for a in document["annotations"] if a["category_id"] in kept]
    if name == "lenient":  # everything in one image
        document["annotations"] = [a | {"image_id": 0} for a in document["annotations"]]
    (path := lab.folder / f"{name}.json").write_text(json.dumps(document))
    context = trompe.build_context(trompe.load_dataset(path), name=name)
    trompe.save_context(context, path.with_suffix(".ctx"))
    return str(path.with_suffix(".ctx"))


def assert_agree(lab, asked, method, **shared):
    crowded = f"python:{lab.folder}/" + lab.own("defence", DEFENCE).removeprefix("python:")
    shared = {"context": str(lab.world.context), "defences": [crowded], "eps": 8} | shared
    rows = lab.run(requests=[asked], methods=[method], **shared)
    campaign = trompe.campaign(lab.toy, **shared, **method)
    for row in rows:
        try:
            job = campaign.prepare(lab.out / row["image"], trompe.Request(**asked))
        except trompe.Unattackable as error:
            assert (row["status"], row["error"]) == ("unattackable", str(error))
            continue
        (result,) = campaign.run([job])
        verdict = result.verdicts[0].to_dict()
        assert verdict.pop("detector") == row["victim"]
        assert verdict == {key: row[key] for key in verdict}
        assert (result.image == trompe.load_image(lab.out / row["attacked"])).all()
        spent = result.plan.to_dict(), result.eps, result.steps, result.queries
        assert spent == (row["plan"], row["eps_used"], row["steps"], row["queries"])
        assert result.check["single_flagged"] == row["single_flagged"]
    return rows


RANDOM, ZQA = {"target": "random", "object": "random"}, {"planner": "zqa", "perturber": "pgd"}


@pytest.mark.parametrize(
    ("asked", "method", "shared"),
    [
        (RANDOM, ZQA, {}),
        (RANDOM, ZQA | {"planner": "few-query"}, {}),
        (RANDOM, {"perturber": "whitebox"}, {"eps": "min"}),
        ({"target": "random", "count": 2}, {"planner": "glow", "perturber": "tog"}, {}),
        ({"hide": "all"}, {"perturber": "transfer"}, {"seed": 3}),
    ],
)
def test_attack_and_study_agree(lab, asked, method, shared):
    rows = assert_agree(lab, asked, method | {"steps": 6}, **shared)
    assert [row["status"] for row in rows] == ["done"] * 3


def test_an_index_means_the_same_object_under_a_narrower_context(lab):
    fewer = context_with(lab, "fewer", ["cup", "zebra", "giraffe", "car", "bird"])
    lab.write = partial(lab.write, cases=8)
    rows = assert_agree(lab, {"target": "cup", "object": 1}, ZQA | {"steps": 1}, context=fewer)
    assert {row["status"] for row in rows} == {"done", "unattackable"}
    detector = trompe.load_detector(lab.toy)
    for case, row in zip(lines(lab.out / "cases.jsonl"), rows, strict=True):
        if row["status"] == "done":
            assert tuple(case["object"]) == detector(lab.out / case["image"]).objects[1].box


def test_the_check_that_is_reported_is_the_defenders(lab):
    lenient = context_with(lab, "lenient", toy.LABELS)
    assert_agree(lab, RANDOM, ZQA | {"steps": 1}, defender_context=lenient)
    image, request = toy.picture(["cup", "spoon", "bird"])[0], trompe.Request("zebra", "cup")
    attack = partial(trompe.attack, image, request, lab.toy, context=lab.world.context, eps=0)
    assert attack().check == {"clean_flagged": True, "single_flagged": True}
    assert not any(attack(defender_context=lenient).check.values())


def test_defences_of_one_name_are_all_kept(lab):
    (lab.folder / "mine.py").write_text(
        "from trompe import Finding\n"
        "def crowded(scene, most): return Finding(len(scene.objects) > most, 0, '')"
    )
    named = [f"python:{lab.folder}/mine.py:crowded,most={most}" for most in (0, 9)]
    unnamed = [lambda scene, no=no: trompe.Finding(no, 0, "") for no in (True, False)]
    save_image(lab.folder / "a.png", toy.picture(["cup"])[0])
    settings = {"context": lab.world.context, "eps": 0, "defences": [*named, *unnamed]}
    (verdict,) = trompe.attack(lab.folder / "a.png", "zebra", lab.toy, **settings).verdicts
    assert [found.flagged for found in verdict.defences.values()][-4:] == [True, False] * 2
    assert list(lab.run(defences=named, eps=0)[0]["defences"])[-2:] == named


def test_a_users_perturber_gets_surrogates_whatever_its_name(lab):
    given = []

    def noise(images, plans, surrogates, eps, rngs):
        given.append(len(surrogates))
        return [(image, 0) for image in images]

    image = toy.picture(["cup"])[0]
    trompe.attack(image, "zebra", lab.toy, context=lab.world.context, perturber=noise)
    noise.needs_gradients = False
    trompe.attack(image, "zebra", lab.toy, context=lab.world.context, perturber=noise)
    assert given == [1, 0]
