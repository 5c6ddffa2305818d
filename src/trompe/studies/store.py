"""A study's folder. Work is filed under a digest of all that decided it, so it is never mixed up.

study.json, cases.jsonl    what the study is now
store/CASE.json            every plan, attack, scene and finding ever made for one case
images/DIGEST.png          the attacked images
"""

import errno
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trompe.errors import TrompeError
from trompe.storage.files import (
    check_version,
    exclusive,
    read_json,
    read_lines,
    write_atomically,
    write_json,
    write_json_lines,
)

STUDY_VERSION = 1
SECTIONS = ("plans", "attacks", "scenes", "findings", "judged")
_OUTPUTS = (
    "cases.jsonl",
    "results.jsonl",
    "summary.csv",
    "report.html",
    "tables.md",
    "tables.tex",
    "attacked.coco.json",
)

Record = dict[str, Any]
Row = dict[str, Any]


@dataclass(frozen=True)
class Store:
    folder: Path

    @property
    def exists(self) -> bool:
        return (self.folder / "study.json").is_file()

    @property
    def has_cases(self) -> bool:
        return self.exists and (self.folder / "cases.jsonl").is_file()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """For writing, by this process alone, and not over someone else's files."""
        self.require_ours()
        with exclusive(self.folder / "store" / "lock", str(self.folder)):
            for place in (self.folder, self.folder / "store", self.folder / "images"):
                for left_by_a_kill in place.glob(".*.partial"):
                    left_by_a_kill.unlink()
            try:
                yield
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise TrompeError(
                    f"no space is left for {self.folder}; the finished work is saved, "
                    "so make room and run again"
                ) from error

    def require_ours(self) -> None:
        if self.folder.is_file():
            raise TrompeError(f"{self.folder} is a file, where a folder is needed")
        if self.exists:
            self.manifest()
        elif taken := [name for name in _OUTPUTS if (self.folder / name).exists()]:
            raise TrompeError(f"{self.folder / taken[0]} is not a study's; write to another folder")

    def manifest(self) -> dict[str, Any]:
        path = self.folder / "study.json"
        manifest = read_json(path)
        if not isinstance(manifest, dict) or manifest.get("kind") != "trompe study":
            raise TrompeError(f"{path} is not a study's; write to another folder")
        check_version(manifest.get("version"), STUDY_VERSION, path)
        return manifest

    def define(self, manifest: Mapping[str, Any], cases: list[Row]) -> None:
        write_json(
            self.folder / "study.json",
            {"kind": "trompe study", "version": STUDY_VERSION, **manifest},
        )
        write_json_lines(self.folder / "cases.jsonl", cases)

    def cases(self) -> list[Row]:
        return [json.loads(line) for _, line in read_lines(self.folder / "cases.jsonl")]

    def record(self, case_id: str) -> Record:
        path = self._record_path(case_id)
        if not path.exists():
            return {"version": STUDY_VERSION} | {section: {} for section in SECTIONS}
        record: Record = read_json(path)
        check_version(record.get("version"), STUDY_VERSION, path)
        return record

    def save(self, case_id: str, record: Record) -> None:
        write_atomically(self._record_path(case_id), json.dumps(record))

    def is_finished(self, case_id: str, key: str) -> bool:
        """A case with a failure in it is tried again."""
        judged = self.record(case_id)["judged"].get(key)
        return judged is not None and all(
            row["status"] != "failed"
            and (not row["attacked"] or (self.folder / row["attacked"]).exists())
            for row in judged["rows"]
        )

    def image_path(self, picture: str) -> Path:
        return self.folder / "images" / f"{_plain(picture)}.png"

    def _record_path(self, case_id: str) -> Path:
        return self.folder / "store" / f"{_plain(case_id)}.json"


def _plain(name: str) -> str:
    if not name.isalnum():
        raise TrompeError(f'"{name}" is not a name that a study gives; its files were edited')
    return name
