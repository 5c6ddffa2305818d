import json
import os
import re
import shutil
from itertools import count

import pytest

import toy
from trompe.engine.result import read_result
from trompe.report.attacks import summary
from trompe.storage.files import exclusive
from trompe.values.images import load_image, save_image


@pytest.fixture
def attack(cli, toy_world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(tmp_path / "a.png", toy.picture(["cup", "spoon"])[0])
    save_image(tmp_path / "empty.png", toy.picture([])[0])
    (tmp_path / "broken.jpg").write_bytes(b"not a picture")

    def run(*arguments, out="out"):
        return cli(
            "attack",
            "--surrogate",
            toy_world.detector,
            "--context",
            toy_world.context,
            "--out",
            out,
            *arguments,
        )

    return run


def test_it_writes_the_image_the_result_and_the_page(attack, cli, toy_world, tmp_path):
    done = attack(
        "a.png", "--target", "Zebra", "--object", "leftmost cup", "--eps", "8/255", "--json"
    )
    stored = json.loads((tmp_path / "out/a.json").read_text())
    assert done.code == 0
    assert done.json[0]["verdicts"] == stored["verdicts"]
    assert {"request", "plan", "steps", "seconds", "settings", "versions"} <= stored.keys()
    (verdict,) = stored["verdicts"]
    assert (verdict["hit"], verdict["consistent"], verdict["fooled"], stored["eps"]) == (
        True,
        True,
        True,
        8,
    )
    assert cli("detect", "out/a.png", "--detector", toy_world.detector, "--json").json == [
        verdict["scene"]
    ]
    assert (tmp_path / "out/report.html").read_text().count("data:image/jpeg") == 3

    arguments = [
        "a.png",
        "--target",
        "Zebra",
        "--object",
        "leftmost cup",
        "--context",
        toy_world.context,
    ]
    (planned,) = cli("plan", *arguments, "--detector", toy_world.detector, "--json").json
    assert planned["objects"] == stored["plan"]["objects"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.png", "--target", "zebar"], 'did you mean "zebra"'),
        (["missing.png", "--target", "zebra"], "no such file"),
        (["broken.jpg", "--target", "zebra"], "not a JPEG"),
        (["a.png", "--target", "zebra", "--object", "car"], 'no detected object is "car"'),
        (["a.png", "--target", "zebra", "--object", "7"], "no object 7"),
        (["empty.png", "--target", "zebra", "--object", "largest"], "nothing was detected"),
        (["a.png"], "needs a target"),
        (["a.png", "--target", "zebra", "--eps", "0.03"], "whole number of grey levels"),
        (["a.png", "--target", "zebra", "--planner", "zqa-pspm"], "trompe pspm build"),
        (["a.png", "--target", "zebra", "--planner", "glow", "--context", "voc"], "does not fit"),
        (["a.png", "--target", "zebra", "--mim"], 'has an option "mim"'),
        (["a.png", "--target", "zebra", "--evade", "guard"], "trompe calibrate"),
        (["a.png", "--target", "zebra", "--planner", "glow", "--defence", "layout"], "--part 1/2"),
        (
            ["a.png", "--target", "zebra", "--perturber", "pgd", "--loss", "native"],
            "no training loss",
        ),
    ],
)
def test_bad_input_gets_one_line(attack, tmp_path, arguments, message):
    done = attack(*arguments)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err
    assert not (tmp_path / "out").exists()


def test_one_bad_image_does_not_stop_the_rest(attack, tmp_path):
    done = attack(".", "--target", "zebra", "--object", "0")
    assert done.code == 2
    assert "1 of 3 attacked; 1 had nothing to attack, and 1 failed" in done.out
    page = (tmp_path / "out/report.html").read_text()
    assert "broken.jpg" in page
    assert "empty.png" in page
    assert attack("a.png", "empty.png", "--target", "zebra", "--object", "0").code == 0


def test_nothing_of_the_users_is_overwritten(attack, tmp_path):
    (tmp_path / "other").mkdir()
    save_image(tmp_path / "other/A.png", toy.picture(["car", "bird"], seed=1)[0])
    (tmp_path / "a-2.json").write_text("my notes")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    done = attack("a.png", "other/A.png", "--target", "zebra", "--json", out=".")
    assert [record["output"] for record in done.json] == ["a-3.png", "A-4.png"]
    assert {path: path.read_bytes() for path in before} == before
    assert attack("other/A.png", "--target", "bench", "--json", out=".").code == 0
    assert json.loads((tmp_path / "a-3.json").read_text())["input"] == "a.png"

    (tmp_path / "other/report.html").write_text("my page")
    assert "is not Trompe's" in attack("a.png", "--target", "zebra", out="other").err


def test_an_earlier_result_that_is_an_input_is_kept(attack, tmp_path):
    attack("a.png", "--target", "zebra")
    first = load_image(tmp_path / "out/a.png")
    assert attack("a.png", "out/a.png", "--target", "bird").code == 0
    assert (load_image(tmp_path / "out/a.png") == first).all()


def test_requests_are_read_relative_to_their_file(attack, tmp_path):
    image, boxes = toy.picture(["cup", "spoon"])
    save_image(tmp_path / "set/b.png", image)
    rows = [
        {"image": "b.png", "target": "car", "object": boxes[1]},
        {"image": "b.png", "hide": "cup"},
    ]
    (tmp_path / "set/requests.jsonl").write_text("\n".join(map(json.dumps, rows)))
    first, second = attack("--requests", "set/requests.jsonl", "--json").json
    assert [(o["was"], o["label"]) for o in first["plan"]["objects"] if o["role"] == "victim"] == [
        ("spoon", "car")
    ]
    assert [o["label"] for o in second["verdicts"][0]["scene"]["objects"]] == ["spoon"]
    assert first["output"] != second["output"]


def test_hide_needs_no_label_beside_object(attack):
    (record,) = attack("a.png", "--hide", "--object", "spoon", "--json").json
    assert [o["label"] for o in record["verdicts"][0]["scene"]["objects"]] == ["cup"]


def test_a_files_name_stays_text_and_the_page_can_be_rebuilt(attack, cli, tmp_path):
    shutil.copy("a.png", "<script>alert(1).png")
    attack("<script>alert(1).png", "--target", "zebra")
    page = (tmp_path / "out/report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;alert(1)" in page
    (tmp_path / "out/report.html").unlink()
    assert cli("report", "out").code == 0
    assert (tmp_path / "out/report.html").read_text() == page


def test_an_index_is_that_of_detect_though_the_context_ignores_some_labels(cli, tmp_path):
    save_image(tmp_path / "a.png", toy.picture(["zebra", "giraffe", "car", "bird"])[0])
    detector = f"python:{toy.__file__}:CocoToy"
    (scene,) = cli("detect", tmp_path / "a.png", "--detector", detector, "--json").json
    for index, found in enumerate(scene["objects"]):
        asked = [
            tmp_path / "a.png",
            "--context",
            "voc",
            "--target",
            "cat",
            "--object",
            index,
            "--json",
        ]
        for done in (
            cli("plan", *asked, "--detector", detector),
            cli("attack", *asked, "--surrogate", detector, "--eps", 0, "--out", tmp_path / "out"),
        ):
            if found["label"] in ("car", "bird"):
                assert done.json[0]["request"]["object"] == found["box"]
            else:
                assert (done.code, f'is "{found["label"]}"' in done.err) == (2, True)


def test_in_a_batch_only_the_image_at_fault_fails(attack, tmp_path, monkeypatch):
    monkeypatch.setattr("trompe.engine.attacker.Attacker.batch_size", 8)
    save_image(tmp_path / "wide.bmp", toy.picture(["cup"], size=(32, 128))[0])
    (tmp_path / "fussy.py").write_text(
        "def keep(images, *_): return [(x, 1 // (x.shape[0] - 32)) for x in images]"
    )
    done = attack("a.png", "wide.bmp", "--target", "zebra", "--perturber", "python:fussy.py:keep")
    assert "1 of 2 attacked; 0 had nothing to attack, and 1 failed" in done.out


def test_the_page_draws_the_smallest_eps_and_a_free_stem_is_used(attack, tmp_path):
    save_image(tmp_path / "b.bmp", toy.picture(["cup"], seed=2)[0])
    done = attack(
        "a.png", "b.bmp", "--hide", "cup", "--eps", "min", "--steps", 5, "--json", out="."
    )
    assert [record["output"] for record in done.json] == ["a-2.png", "b.png"]
    assert "data:image/png" in (tmp_path / "report.html").read_text()
    assert "not a folder" in attack("a.png", "--hide", "cup", out="b.bmp/inside").err


def test_the_page_pools_only_like_runs(attack, tmp_path):
    runs = [
        ["--target", "zebra", "--object", "cup"],
        ["--target", "bird", "--object", "cup", "--seed", 1],
        ["--hide", "cup"],
        ["--target", "zebra", "--object", "cup", "--steps", 1],
        [
            "--target",
            "zebra",
            "--object",
            "cup",
            "--surrogate",
            f"python:{toy.__file__}:Toy,gain=2",
        ],
    ]
    for number, arguments in enumerate(runs):
        shutil.copy("a.png", f"{number}.png")
        assert attack(f"{number}.png", *arguments).code == 0
    records = [read_result(path) for path in sorted((tmp_path / "out").glob("*.json"))]
    rows = summary(records).rows
    assert [row[2].n for row in rows] == [2, 1, 1, 1, 1]
    assert (
        sum("steps=1" in row[1] for row in rows) == sum("hide cup" in row[1] for row in rows) == 1
    )


def test_a_second_run_into_the_input_folder_leaves_its_own_results_alone(attack, tmp_path):
    for name in ("empty.png", "broken.jpg"):
        (tmp_path / name).unlink()
    for _ in range(2):
        done = attack(".", "--target", "zebra", "--json", out=".")
        assert [record["output"] for record in done.json] == ["a-2.png"]
    assert [path.name for path in tmp_path.glob("*.json")] == ["a-2.json"]


def test_a_second_process_is_turned_away(attack, tmp_path):
    with exclusive(tmp_path / "out/.lock", "out"):
        done = attack("a.png", "--target", "zebra")
        assert (done.code, "another process is working on out" in done.err) == (2, True)
        assert not list(tmp_path.glob("out/*.png"))


@pytest.mark.parametrize("renames", range(3))
def test_a_kill_while_saving_leaves_no_orphan(attack, cli, tmp_path, monkeypatch, renames):
    done, rename = count(), os.replace

    def dying(*paths):
        if next(done) >= renames:
            raise SystemExit(137)
        rename(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", dying)
        assert attack("a.png", "--target", "zebra").code == 137
    if renames:
        assert cli("report", "out").code == 0
        assert "a.png was cut short" in (tmp_path / "out/report.html").read_text()
    assert attack("a.png", "--target", "zebra").code == 0
    assert sorted(path.name for path in tmp_path.glob("out/a*")) == ["a.json", "a.png"]


def test_the_longest_names_are_attacked_too(attack):
    names = ["x" * 251 + ".png", "x" * 250 + "y.png", "x" + "é" * 125 + ".png"]
    for name in names:
        shutil.copy("a.png", name)
    done = attack(*names, "--target", "zebra", "--json")
    assert (done.code, len({record["output"] for record in done.json})) == (0, 3)


def test_progress_never_passes_its_total(attack, monkeypatch):
    monkeypatch.setattr("trompe.cli.output._LOG_EVERY", -1)
    done = attack("a.png", "--target", "zebra", "--perturber", "pgd", "--steps", 3)
    assert max(map(int, re.findall(r"steps: (\d+) of 3", done.err))) == 3
