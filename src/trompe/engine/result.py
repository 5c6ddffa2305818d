"""What one attack leaves behind, in memory and on disk."""

import os
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trompe.engine.verdict import Verdict, headline, judged_again
from trompe.errors import TrompeError
from trompe.storage.files import PathLike, check_version, read_json, write_json
from trompe.values.drawing import magnified_difference, side_by_side, with_boxes
from trompe.values.images import Image, encode_png, pixel_digest, save_image
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.scene import Scene

RESULT_KIND, RESULT_VERSION = "trompe attack", 2
_PACKAGES = "trompe torch torchvision transformers onnxruntime ultralytics numpy pillow".split()
_LONGEST_STEM = 230  # bytes, of the 255 that file systems allow a name


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """`scene` is the first surrogate's view of the clean image, and `seconds` perturbing only."""

    clean: Image
    image: Image
    asked: Request
    scene: Scene
    plan: Plan
    eps: int
    steps: int
    seconds: float
    queries: int
    verdicts: tuple[Verdict, ...]
    check: Mapping[str, bool]  # whether the clique check flags the clean scene, and the single plan
    settings: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    source: Path | None = None
    psnr: float | None = None  # in dB
    ssim: float | None = None

    @property
    def request(self) -> Request:
        """As it was carried out: with the object's box, and the target that was drawn."""
        return self.plan.request

    @property
    def perturbation(self) -> NDArray[np.int16]:
        """[H,W,3], in grey levels: the attacked image less the clean one."""
        return self.image.astype(np.int16) - self.clean

    @property
    def fooled(self) -> bool:
        """Whether every victim was."""
        return all(verdict.fooled for verdict in self.verdicts)

    @property
    def unnoticed(self) -> bool:
        """Whether every victim was fooled, with no defence the wiser."""
        return all(verdict.unnoticed for verdict in self.verdicts)

    def to_dict(self, folder: Path = Path()) -> dict[str, Any]:
        return {
            "kind": RESULT_KIND,
            "version": RESULT_VERSION,
            "input": self.source and relative_path(self.source, folder),
            "picture": pixel_digest(self.clean),
            "request": self.request.to_dict(),
            "asked": self.asked.to_dict(),
            "scene": self.scene.to_dict(),
            "plan": self.plan.to_dict(),
            "eps": self.eps,
            "steps": self.steps,
            "seconds": self.seconds,
            "queries": self.queries,
            "psnr": self.psnr,
            "ssim": self.ssim,
            "verdicts": [verdict.to_dict() for verdict in self.verdicts],
            "check": dict(self.check),
            "notes": list(self.notes),
            "settings": dict(self.settings),
            "versions": versions(),
        }

    def save(
        self, folder: PathLike, stem: str | None = None, taken: set[str] | None = None
    ) -> Path:
        """Write STEM.png and STEM.json, and return the first.

        Only an earlier result for the same image is replaced. If anything else has the name, or
        it is in `taken`, to which it is added, the name becomes STEM-2.
        """
        folder, taken = Path(folder), set() if taken is None else taken
        record = self.to_dict(folder)
        stem = stem or (self.source.stem if self.source else "attack")
        name = stem = os.fsencode(stem)[:_LONGEST_STEM].decode(errors="ignore") or "attack"
        number = 1
        while name.casefold() in taken or not _may_replace(folder, name, record):
            taken.add(name.casefold())  # some file systems would not tell A-2 from a-2
            number += 1
            name = f"{stem}-{number}"
        taken.add(name.casefold())
        # Claimed first, so that after a kill the image is known as ours, and as having no verdict.
        claim = {key: record[key] for key in ("kind", "version", "input", "picture")}
        write_json(folder / f"{name}.json", claim)
        save_image(folder / f"{name}.png", self.image)
        write_json(folder / f"{name}.json", record)
        return folder / f"{name}.png"

    def picture(self) -> Image:
        """The clean scene, the magnified perturbation and the first victim's view, in a row."""
        verdict = self.verdicts[0]
        return side_by_side(
            [
                ("clean", with_boxes(self.clean, self.scene)),
                (f"perturbation, ε = {self.eps}", magnified_difference(self.clean, self.image)),
                (f"attacked: {headline(verdict.to_dict())}", with_boxes(self.image, verdict.scene)),
            ]
        )

    def _repr_png_(self) -> bytes:
        return encode_png(self.picture())

    def __repr__(self) -> str:
        outcomes = ", ".join(f"{v.detector}: {headline(v.to_dict())}" for v in self.verdicts)
        return f"<Result {self.request}, ε = {self.eps}, {self.steps} steps; {outcomes}>"


def read_result(path: Path) -> dict[str, Any] | None:
    """A stored result, or None for any other file. One that a kill cut short has no verdicts."""
    try:
        record = read_json(path)
    except TrompeError:
        return None
    if not isinstance(record, dict) or record.get("kind") != RESULT_KIND:
        return None
    check_version(record.get("version"), RESULT_VERSION, path)
    if record["version"] == 1:  # it has no victim's clean scene, so the plan's objects stand in
        record["verdicts"] = [judged_again(one, record["plan"]) for one in record["verdicts"]]
    return record


def _may_replace(folder: Path, name: str, record: Mapping[str, Any]) -> bool:
    if not (folder / f"{name}.png").exists() and not (folder / f"{name}.json").exists():
        return True
    earlier = read_result(folder / f"{name}.json")
    return earlier is not None and all(earlier[key] == record[key] for key in ("input", "picture"))


def relative_path(path: Path, folder: Path) -> str:
    """So that a project can move as a whole. On another drive it stays absolute."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        for distribution in metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found
