"""What people share holds no folder of this machine."""

import shutil

import pytest
from studies.lab import DEFENCE, PLANNER, ZQA, Lab

import toy
import trompe
from trompe.storage.privacy import short_names, without_folders
from trompe.values.images import save_image


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("yolox:/home/ann/m.onnx,labels=/home/ann/l.txt", "yolox:m.onnx,labels=l.txt"),
        (r"yolox:C:\Users\Ann O'Neil\m.onnx", "yolox:m.onnx"),
        (r"cannot read \\server\ann\a.png: it is cut", "cannot read a.png: it is cut"),
        ("both /Users/Ann Lee/a.json and ../../ann/b.json hold", "both a.json and b.json hold"),
        ("python:~/ann/mine.py:f+pgd", "python:mine.py:f+pgd"),
        ("hf:facebook/detr, 8/255, 1 / 2 / 3, models/a.onnx, https://a.org/b/c", None),
    ],
)
def test_folders_are_left_out(text, shared):
    assert without_folders(text) == (shared or text)


@pytest.mark.parametrize(
    ("names", "short"),
    [
        (
            ["hf:google/vit", "hf:/home/ann/tuned", "a:x/y/m.pt"],
            ["hf:google/vit", "hf:tuned", "a:m.pt"],
        ),
        (["a:/home/ann/r1/w/m.pt", "a:/home/ann/r2/w/m.pt"], ["a:r1/w/m.pt", "a:r2/w/m.pt"]),
        (["a:/home/ann/m.pt", "a:/home/bob/m.pt"], ["a:m.pt (1)", "a:m.pt (2)"]),
        ([r"a:C:\Users\ann\m.pt", r"a:C:\Users\ann\old\m.pt"], ["a:m.pt", "a:old/m.pt"]),
    ],
)
def test_short_names_stay_apart(names, short):
    assert list(short_names(names).values()) == short


def test_no_page_or_summary_names_a_folder(toy_world, tmp_path, cli):
    (home := tmp_path / "Ann Lee").mkdir()
    lab = Lab(home, toy_world)
    shutil.copy(toy.__file__, home / "own.py")
    detector = f"python:{home}/own.py:CocoToy"
    planner, defence = (
        lab.own(*part).replace(":", f":{home}/", 1)
        for part in (("planner", PLANNER), ("defence", DEFENCE))
    )
    save_image(home / "images/a.png", toy.picture(["cup", "spoon"])[0])
    (home / "images/broken.png").write_text("")
    settings = {"surrogates": [detector], "defences": [defence], "images": str(home / "images")}
    lab.run(**settings, methods=[ZQA | {"planner": planner}], annotations=None)
    options = "--surrogate", detector, "--planner", planner, "--defence", defence, "--target", "cup"
    cli("attack", home / "images", *options, "--context", toy_world.context, "--out", home / "run")
    trompe.audit(toy_world.folder, detector, home / "audit", cases=1)
    shared = [p for name in ("*.html", "summary.*", "tables.*") for p in home.rglob(name)]
    assert len(shared) >= 7
    assert [path for path in shared if b"Ann Lee" in path.read_bytes()] == []
    assert "broken.png" in (lab.out / "report.html").read_text("utf-8")
