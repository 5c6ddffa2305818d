"""`plan`, `check` and `context`, which need no model."""

import json

import pytest


def write_scene(path, *labels):
    objects = [
        {"label": label, "box": [20 * at, 0, 20 * at + 15, 30], "score": 0.9}
        for at, label in enumerate(labels)
    ]
    path.write_text(json.dumps({"width": 100, "height": 50, "objects": objects}))
    return path


def test_check_flags_a_pair_and_the_planned_scene_passes(cli, tmp_path):
    write_scene(tmp_path / "odd.json", "spoon", "Zebra")
    fine = write_scene(tmp_path / "fine.json", "spoon", "cup", "dining_table")
    done = cli("check", tmp_path, "--json")
    assert done.code == 1
    assert [(line["input"], line["flagged"]) for line in done.json] == [
        (str(fine), False),
        (str(tmp_path / "odd.json"), True),
    ]
    assert '"spoon" and "zebra"' in done.json[1]["reason"]

    for planner, code in (("single", 1), ("zqa", 0)):
        plan = cli(
            "plan", fine, "--target", "zebra", "--object", "cup", "--planner", planner, "--json"
        )
        (tmp_path / "plan.json").write_text(plan.out)
        assert cli("check", tmp_path / "plan.json").code == code


def test_eta_makes_a_rare_pair_odd(cli, tmp_path):
    scene = write_scene(tmp_path / "s.json", "bicycle", "person")
    assert [cli("check", scene, "--context", "voc", "--eta", eta).code for eta in (1542, 1543)] == [
        0,
        1,
    ]


def test_a_subset_context_keeps_to_its_labels_and_a_foreign_label_is_an_error(cli, tmp_path):
    assert (
        cli("check", write_scene(tmp_path / "s.json", "person", "zebra"), "--context", "voc").code
        == 0
    )
    done = cli("check", write_scene(tmp_path / "s.json", "person", "platelet"))
    assert done.code == 2
    assert "context build" in done.err


def test_a_coco_results_file_gives_a_line_an_image(cli, tmp_path):
    spoon, zebra, toothbrush = 50, 24, 90
    rows = [
        (1, spoon, 0.9),
        (1, zebra, 0.8),
        (2, spoon, 0.9),
        (2, zebra, 0.1),
        (2, toothbrush, 0.7),
    ]
    path = tmp_path / "results.json"
    path.write_text(
        json.dumps(
            [
                {"image_id": i, "category_id": c, "score": s, "bbox": [c, 0, 5, 5]}
                for i, c, s in rows
            ]
        )
    )
    assert [line["flagged"] for line in cli("check", path, "--json").json] == [True, False]
    assert len(cli("plan", path, "--target", "cat", "--object", "spoon", "--json").json) == 2
    assert "--annotations" in cli("plan", path, "--target", "cat").err


def test_glow_without_layouts_says_how_to_get_them(cli, tmp_path):
    done = cli(
        "plan", write_scene(tmp_path / "s.json", "cup"), "--target", "cat", "--planner", "glow"
    )
    assert done.code == 2
    assert "annotations_trainval2017.zip" in done.err


def test_context_build_parts_add_up_and_show_draws(cli, toy_world, tmp_path):
    def counts(name, *part):
        cli("context", "build", toy_world.folder, "--out", tmp_path / name, *part)
        return cli("context", "show", tmp_path / name, "--json").json[0]["cooccurrence"]

    whole, first, second = counts("all"), counts("a", "--part", "1/2"), counts("b", "--part", "2/2")
    assert whole == [
        [a + b for a, b in zip(*rows, strict=True)] for rows in zip(first, second, strict=True)
    ]
    assert cli("context", "show", tmp_path / "all", "--out", tmp_path / "page.html").code == 0
    assert (tmp_path / "page.html").read_text().count("data:image/") == 1 + 8


@pytest.mark.parametrize(
    "command", ["context build", "calibrate --detector hf:x", "pspm build --surrogate hf:x --eps 1"]
)
def test_an_output_never_replaces_a_file_of_another_kind(cli, toy_world, tmp_path, command):
    (tmp_path / "mine").write_text("my notes")
    done = cli(*command.split(), toy_world.images, "--out", tmp_path / "mine")
    assert (done.code, (tmp_path / "mine").read_text()) == (2, "my notes")
    assert "exists and is not" in done.err
