"""Small studies on the toy world."""

import json

from trompe import workflows

RANDOM = {"target": "random", "object": "random"}
ZQA = {"planner": "zqa", "perturber": "pgd", "steps": 6}
SINGLE = ZQA | {"planner": "single"}


class Lab:
    """Writes study.toml in a folder of its own, and runs it."""

    def __init__(self, folder, world):
        self.folder, self.world = folder, world
        self.toy, self.other = world.detector, f"{world.detector},seed=1"
        self.annotations = str(world.images / "_annotations.coco.json")
        self.out = folder / "out"

    def write(self, **changes):
        settings = {
            "images": str(self.world.images),
            "context": str(self.world.context),
            "cases": 3,
            "surrogates": [self.toy],
            "requests": [RANDOM],
            "methods": [ZQA],
        } | changes
        path = self.folder / "study.toml"
        lines = [f"{key} = {toml(value)}\n" for key, value in settings.items() if value is not None]
        path.write_text("".join(lines), encoding="utf-8")
        return path

    def run(self, out="out", shard=None, **changes):
        workflows.study(self.write(**changes), self.folder / out, shard=shard)
        return self.rows(out)

    def rows(self, out="out"):
        """results.jsonl, without its timings."""
        rows = lines(self.folder / out / "results.jsonl")
        return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]

    def own(self, name, source):
        """A user's part, defined as `name` in a file of that name."""
        (self.folder / f"{name}.py").write_text(source)
        return f"python:{name}.py:{name}"


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def where(rows, **values):
    return [row for row in rows if all(row[key] == value for key, value in values.items())]


def error_line(result):
    """The command must end in exactly one line of complaint."""
    errors = [line for line in result.err.splitlines() if line.startswith("error: ")]
    assert result.code == 2
    assert errors == result.err.splitlines()[-1:]
    assert "Traceback" not in result.err
    return errors[0]


PLANNER = """
from trompe.planners import start_plan

def planner(scene, request, context, rng):
    plan = start_plan(scene, request, context)
    return plan.relabel(dict.fromkeys(plan.helpers, "person"))
"""

PERTURBER = """
def perturber(images, plans, surrogates, eps, rngs):
    return [(image - 1, 1) for image in images]
"""

DEFENCE = """
from trompe.defences.finding import Finding

def defence(scene):
    return Finding(len(scene.objects) > 2, len(scene.objects), "it is crowded")
"""

# It fails on the pictures named in the file "broken", which is no part of its source.
DETECTOR = """
from pathlib import Path

import toy
from trompe.values.images import pixel_digest

class detector(toy.Toy):
    def __init__(self):
        super().__init__(gain=1.01)

    def detect(self, image):
        broken = Path(__file__).with_name("broken")
        if broken.exists() and broken.read_text() in pixel_digest(image):
            raise RuntimeError("the licence\\nhas expired")
        return super().detect(image)
"""
