"""A study's folder. Work is filed under a digest of all that decided it, so it is never mixed up.

study.json, cases.jsonl    what the study is now
store/CASE.json            every plan, attack, scene and finding ever made for one case
images/DIGEST.png          the attacked images
"""

import errno
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trompe.engine.result import relative_path
from trompe.engine.store import SECTIONS, Held, Store, unchanged
from trompe.engine.verdict import judged_again
from trompe.errors import TrompeError
from trompe.perturbers import PERTURBERS, load_perturber
from trompe.storage.files import (
    check_version,
    exclusive,
    read_json,
    read_lines,
    write_atomically,
    write_json,
    write_json_lines,
)
from trompe.values.images import Image, save_image

STUDY_VERSION = 2
_OUTPUTS = (
    "cases.jsonl results.jsonl summary.csv report.html tables.md tables.tex tables.html"
    " attacked.coco.json figures"
)

Row = dict[str, Any]


class Folder(Store):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    @property
    def exists(self) -> bool:
        return (self.path / "study.json").is_file()

    @property
    def has_cases(self) -> bool:
        return self.exists and (self.path / "cases.jsonl").is_file()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """For writing, by this process alone, and not over someone else's files."""
        self.require_ours()
        with exclusive(self.path / "store" / "lock", str(self.path)):
            for place in (self.path, self.path / "store", self.path / "images"):
                for left_by_a_kill in place.glob(".*.partial"):
                    left_by_a_kill.unlink()
            try:
                yield
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise TrompeError(
                    f"no space is left for {self.path}; the finished work is saved, "
                    "so make room and run again"
                ) from error

    def require_ours(self) -> None:
        if self.path.is_file():
            raise TrompeError(f"{self.path} is a file, where a folder is needed")
        if self.exists:
            self.manifest()
        elif taken := [name for name in _OUTPUTS.split() if (self.path / name).exists()]:
            raise TrompeError(f"{self.path / taken[0]} is not a study's; write to another folder")

    def manifest(self) -> dict[str, Any]:
        path = self.path / "study.json"
        manifest = read_json(path)
        if not isinstance(manifest, dict) or manifest.get("kind") != "trompe study":
            raise TrompeError(f"{path} is not a study's; write to another folder")
        check_version(manifest.get("version"), STUDY_VERSION, path)
        if manifest["version"] == 1:  # its notes lack its perturbers' caveats
            names = {method["perturber"]["name"] for method in manifest["methods"]}
            caveats = (load_perturber(name).traits.caveat for name in names & PERTURBERS.keys())
            manifest["notes"] += filter(None, caveats)
        return manifest | {"version": STUDY_VERSION}

    def define(self, manifest: Mapping[str, Any], cases: list[Row]) -> None:
        write_json(
            self.path / "study.json",
            {"kind": "trompe study", "version": STUDY_VERSION, **manifest},
        )
        write_json_lines(self.path / "cases.jsonl", cases)

    def cases(self) -> list[Row]:
        return [json.loads(line) for _, line in read_lines(self.path / "cases.jsonl")]

    def load(self, name: str) -> Held:
        if not (path := self._record_path(name)).exists():
            return {"version": STUDY_VERSION} | super().load(name)
        held: Held = read_json(path)
        check_version(held.get("version"), STUDY_VERSION, path)
        for judged in held["judged"].values() if held["version"] == 1 else ():
            clean = {row["victim"]: row["scene"] for row in judged["clean"]}
            for row in judged["rows"]:
                row |= {"appeared": False, "unnoticed": False}
                if row["status"] == "done":
                    row |= judged_again(row, row["plan"], clean.get(row["victim"]))
        return super().load(name) | held | {"version": STUDY_VERSION}

    def save(self, name: str, held: Held) -> None:
        write_atomically(self._record_path(name), json.dumps(held))

    def has_image(self, picture: str) -> bool:
        return self._image_path(picture).exists()

    def image(self, picture: str) -> Image:
        if picture not in self._images:  # which holds the latest alone
            path = self._image_path(picture)
            self._images = {picture: unchanged(path, picture, "delete it, and run again")}
        return self._images[picture]

    def save_image(self, picture: str, image: Image) -> None:
        save_image(self._image_path(picture), image)
        self._images = {picture: image}

    def is_finished(self, case_id: str, key: str) -> bool:
        """A case with a failure in it is tried again."""
        judged = self.load(case_id)["judged"].get(key)
        return judged is not None and all(
            row["status"] != "failed"
            and (not row["attacked"] or (self.path / row["attacked"]).exists())
            for row in judged["rows"]
        )

    def merge(self, shards: Sequence["Folder"]) -> None:
        """Copy in the work of shards of one study. This folder may be the first of them."""
        first = shards[0]
        manifest, cases = first.manifest(), first.cases()
        for other in [*shards[1:], *([self] if self.exists else [])]:
            same_cases = [case["id"] for case in other.cases()] == [case["id"] for case in cases]
            if other.manifest()["key"] != manifest["key"] or not same_cases:
                raise TrompeError(
                    f"{other.path} and {first.path} differ in settings, weights or images; "
                    "run both again from the same study file, or report on each alone"
                )
        moved = [c | {"image": relative_path(first.path / c["image"], self.path)} for c in cases]
        self.define(manifest | {"shards": max(s.manifest()["shards"] for s in shards)}, moved)
        for shard in (shard for shard in shards if not shard.path.samefile(self.path)):
            for seen in shard.path.glob("store/seen-*.json"):
                _copy(seen, self.path / "store" / seen.name)
            for name in (case["id"] for case in cases):
                if (theirs := shard.load(name))["judged"] and not self.is_finished(
                    name, manifest["key"]
                ):
                    for made in theirs["attacks"].values():
                        _copy(*(one._image_path(made["picture"]) for one in (shard, self)))
                    ours = self.load(name)
                    self.save(name, ours | {part: ours[part] | theirs[part] for part in SECTIONS})

    def _image_path(self, picture: str) -> Path:
        return self.path / "images" / f"{_plain(picture)}.png"

    def _record_path(self, case_id: str) -> Path:
        return self.path / "store" / f"{_plain(case_id)}.json"


def _copy(source: Path, target: Path) -> None:
    if source.exists() and not target.exists():
        target.parent.mkdir(exist_ok=True)
        try:
            target.hardlink_to(source)
        except OSError:
            write_atomically(target, source.read_bytes())


def _plain(name: str) -> str:
    if not name.isalnum():
        raise TrompeError(f'"{name}" is not a name that a study gives; its files were edited')
    return name
