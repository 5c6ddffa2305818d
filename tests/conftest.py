import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerator import DEVICE, Accelerator
from hypothesis import settings

import toy
import trompe
from trompe.cli import run
from trompe.values.images import save_image

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers share the cores
    torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real annotations, photographs and detectors (see CONTRIBUTING.md)."""
    folder = os.environ.get("TROMPE_TEST_DATA")
    if not folder:
        pytest.skip("TROMPE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def toy_world(tmp_path_factory):
    """A COCO dataset of toy pictures, its context, and the toy detector's name. Read only."""
    folder = tmp_path_factory.mktemp("world")
    rng = np.random.default_rng(0)
    # Indoor and outdoor labels never meet, so the clique check has something to catch.
    places = [["person", "cup", "spoon"], ["person", "zebra", "giraffe", "bench", "car", "bird"]]
    for split, count in (("train", 150), ("test", 90)):
        images, annotations = [], []
        (folder / split).mkdir()
        for number in range(count):
            labels = rng.choice(places[number % 2], rng.integers(2, 5)).tolist()
            image, boxes = toy.picture(labels, seed=number + 1000 * (split == "test"))
            images.append(
                {"id": number, "file_name": f"{split}{number}.png", "width": 96, "height": 64}
            )
            save_image(folder / split / images[-1]["file_name"], image)
            for label, (left, top, _, _) in zip(labels, boxes, strict=True):
                category = toy.LABELS.index(label)
                box = [left, top, toy.CELL, toy.CELL]
                annotations.append(
                    {
                        "id": len(annotations),
                        "image_id": number,
                        "category_id": category,
                        "bbox": box,
                    }
                )
        categories = [{"id": at, "name": name} for at, name in enumerate(toy.LABELS)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (folder / split / "_annotations.coco.json").write_text(json.dumps(document))
    context = folder / "toy.ctx"
    trompe.save_context(trompe.build_context(trompe.load_dataset(folder), name="toy"), context)
    detector = f"python:{toy.__file__}:Toy"
    return SimpleNamespace(
        folder=folder, images=folder / "test", context=context, detector=detector
    )


@pytest.fixture(scope="session", autouse=True)
def no_default_surrogates():
    """They would be downloaded. A test that wants some puts in its own."""

    def refuse(*_):
        raise trompe.TrompeError("the hub is out of reach")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trompe.engine.setup.Setup._default", refuse)
        yield


@pytest.fixture(params=["pretend", pytest.param("cuda", marks=pytest.mark.cuda)])
def gpu(request):
    """The name of a device that is not the CPU."""
    if request.param == "pretend":
        with Accelerator():
            yield str(DEVICE)
    else:
        yield "cuda"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process: `cli("plan", ...)` has `.code`, `.out`, `.err`, `.json`."""

    def call(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        lines = [json.loads(line) for line in out.splitlines()] if "--json" in arguments else None
        return SimpleNamespace(code=code, out=out, err=err, json=lines)

    return call
