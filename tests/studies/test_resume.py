"""Running again computes what is new, and nothing else."""

import shutil

import pytest
from studies.lab import DEFENCE, DETECTOR, PERTURBER, PLANNER, SINGLE, ZQA, lines, where

from trompe.values.images import load_image, save_image


def earlier_rows(lab):
    rows = [row for path in lab.out.glob("earlier/*.jsonl") for row in lines(path)]
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


def test_additions_cost_only_themselves(lab, calls):
    settings, rows = {}, lab.run()

    def cost(**changes):
        settings.update(changes)
        calls.clear()
        rows[:] = lab.run(**settings)
        return dict(calls)

    defence = lab.own("defence", DEFENCE)
    assert cost() == {}
    assert cost(cases=4) == {"plans": 1, "attacks": 1, lab.toy: 3, "clique": 2, "scene": 2}
    assert cost(eps=[10, 4]) == {"attacks": 4, lab.toy: 4, "clique": 4, "scene": 4}
    assert cost(defences=[defence]) == {defence: 4 * 3}
    assert cost(victims=[lab.toy, lab.other]) == dict.fromkeys(
        [lab.other, "clique", "scene", defence], 12
    )
    added = cost(methods=[ZQA, ZQA | {"name": "short", "steps": 1, "eps": 10}])
    assert (added["attacks"], added[lab.other], "plans" in added) == (4, 4, False)
    assert rows == lab.run("at once", **settings)
    assert earlier_rows(lab) == []


@pytest.mark.parametrize(
    ("part", "source", "old", "new", "redone"),
    [
        ("planner", PLANNER, '"person"', '"zebra"', {"plans": 3, "attacks": 3}),
        ("perturber", PERTURBER, "- 1", "- 2", {"attacks": 3}),
        ("defence", DEFENCE, "crowded", "busy", {}),
        ("detector", DETECTOR, "1.01", "1.02", {}),
    ],
    ids=["planner", "perturber", "defence", "detector"],
)
def test_editing_a_users_part_redoes_only_its_rows(lab, calls, part, source, old, new, redone):
    name = lab.own(part, source)
    settings = {
        "planner": {"methods": [ZQA, ZQA | {"name": "own", "planner": name, "steps": 5}]},
        "perturber": {"methods": [ZQA, {"name": "own", "planner": "zqa", "perturber": name}]},
        "defence": {"defences": [name]},
        "detector": {"victims": [lab.toy, name]},
    }[part]
    before = lab.run(**settings)
    lab.own(part, source.replace(old, new))
    calls.clear()
    after = lab.run(**settings)
    assert {key: calls[key] for key in ("plans", "attacks") if calls[key]} == redone
    assert calls[lab.toy] == calls["attacks"]
    assert calls[name] == (0 if redone else 6)

    changed = [row for row in before if row not in after]
    assert changed == [
        row for row in before if row["method"] == "own" or name in (row["victim"], *row["defences"])
    ]
    assert changed and earlier_rows(lab) == changed
    assert after == lab.run("afresh", **settings)


@pytest.mark.parametrize("change", ["weights", "seed", "steps", "images"])
def test_results_of_other_settings_are_kept_but_never_mixed_in(lab, calls, change):
    shutil.copytree(lab.world.images, lab.folder / "images")
    settings = {"images": "images", "surrogates": [lab.own("detector", DETECTOR)]}
    before = lab.run(**settings)
    changed = settings | {"seed": {"seed": 1}, "steps": {"methods": [ZQA | {"steps": 1}]}}.get(
        change, {}
    )
    if change == "weights":
        lab.own("detector", DETECTOR.replace("1.01", "1.2"))
    if change == "images":
        for path in (lab.out / row["image"] for row in before):
            save_image(path, load_image(path) + 1)
    after = lab.run(**changed)
    assert after == lab.run("afresh", **changed)
    assert not any(row in before for row in after)
    assert earlier_rows(lab) == before

    lab.own("detector", DETECTOR)
    shutil.copytree(lab.world.images, lab.folder / "images", dirs_exist_ok=True)
    calls.clear()
    assert lab.run(**settings) == before
    assert not calls


def test_a_deleted_image_is_made_again_and_an_altered_one_is_never_judged(lab, calls):
    rows = lab.run(methods=[SINGLE])
    (lab.out / rows[0]["attacked"]).unlink()
    calls.clear()
    assert lab.run(methods=[SINGLE]) == rows
    assert calls["attacks"] == 1

    shutil.copy(lab.out / rows[1]["attacked"], lab.out / rows[0]["attacked"])
    (failed,) = where(lab.run(methods=[SINGLE], victims=[lab.other]), status="failed")
    assert "delete it, and run again" in failed["error"]


def test_an_edited_results_file_is_set_aside(lab):
    rows = lab.run()
    (lab.out / "results.jsonl").write_text("my notes\n")
    assert lab.run() == rows
    assert [path.read_text() for path in lab.out.glob("earlier/*")] == ["my notes\n"]
