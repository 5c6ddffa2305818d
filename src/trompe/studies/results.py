"""Reading a study's results, writing them out, and merging shards."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trompe.errors import TrompeError
from trompe.files import digest, write_json_lines
from trompe.result import relative_path
from trompe.studies.store import SECTIONS, Record, Row, Store

_BULKY = ("plan", "scene")


@dataclass(frozen=True)
class Results:
    """`rows` and `clean` come without their plans and scenes, which `whole` reads case by case."""

    store: Store
    manifest: dict[str, Any]
    cases: dict[str, Row]
    rows: list[Row]
    clean: list[Row]
    unfinished: list[Row]

    @classmethod
    def read(cls, store: Store) -> "Results":
        cases = {case["id"]: case for case in store.cases()}
        results = cls(store, store.manifest(), cases, [], [], [])
        for case, rows, clean, _ in results.whole():
            results.rows.extend({k: v for k, v in row.items() if k not in _BULKY} for row in rows)
            results.clean.extend({k: v for k, v in row.items() if k not in _BULKY} for row in clean)
        finished = {row["case"] for row in results.rows}
        results.unfinished.extend(case for case in cases.values() if case["id"] not in finished)
        return results

    def whole(
        self, only: Sequence[str] | None = None
    ) -> Iterator[tuple[Row, list[Row], list[Row], Record]]:
        """Each finished case, with its rows, its victims' clean rows and its record."""
        for name in self.cases if only is None else only:
            case, record = self.cases[name], self.store.record(name)
            if judged := record["judged"].get(self.manifest["key"]):
                rows = [{"image": case["image"], **row} for row in judged["rows"]]
                clean = [
                    {"case": name, "picture": case["picture"], **row} for row in judged["clean"]
                ]
                yield case, rows, clean, record

    @property
    def missing_shards(self) -> list[str]:
        count = self.manifest["shards"]
        numbers = {case["position"] % count + 1 for case in self.unfinished}
        return [f"{number}/{count}" for number in sorted(numbers)] if count > 1 else []

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.rows if row["status"] == "failed"]

    def values(self, key: str) -> list[Any]:
        """A column's values, in the study's order."""
        return list(dict.fromkeys(row[key] for row in self.rows))

    def write_rows(self) -> None:
        """results.jsonl. Rows there that are no longer the study's move to a file in earlier/."""
        path = self.store.folder / "results.jsonl"
        current = {_identity(row) for _, rows, _, _ in self.whole() for row in rows}
        if path.exists():
            with path.open(encoding="utf-8") as stream:
                before = (json.loads(line) for line in stream if line.strip())
                gone = [
                    row
                    for row in before
                    if row["status"] == "done" and _identity(row) not in current
                ]
            if gone:
                write_json_lines(
                    self.store.folder / "earlier" / f"results-{digest(gone)}.jsonl", gone
                )
        write_json_lines(path, (row for _, rows, _, _ in self.whole() for row in rows))


def _identity(row: Row) -> str:
    return digest(
        [row.get(key) for key in ("case", "method", "eps", "victim", "scene_key", "fooled")]
    )


def merge(sources: Sequence[Store], into: Store) -> None:
    """Copy the work of shards of one study into one folder, which may be the first of them."""
    first = sources[0]
    manifest, cases = first.manifest(), first.cases()
    for other in [*sources[1:], *([into] if into.exists else [])]:
        same_cases = [case["id"] for case in other.cases()] == [case["id"] for case in cases]
        if other.manifest()["key"] != manifest["key"] or not same_cases:
            raise TrompeError(
                f"{other.folder} and {first.folder} differ in settings, weights or images, so they are not shards of one study"
            )
    moved = [
        case | {"image": relative_path(first.folder / case["image"], into.folder)} for case in cases
    ]
    into.define(manifest | {"shards": max(store.manifest()["shards"] for store in sources)}, moved)
    for source in (store for store in sources if not store.folder.samefile(into.folder)):
        for case in cases:
            theirs = source.record(case["id"])
            if theirs["judged"] and not into.is_finished(case["id"], manifest["key"]):
                for attack in theirs["attacks"].values():
                    _copy(source.image_path(attack["picture"]), into.image_path(attack["picture"]))
                ours = into.record(case["id"])
                into.save(case["id"], ours | {part: ours[part] | theirs[part] for part in SECTIONS})


def _copy(source: Path, target: Path) -> None:
    if source.exists() and not target.exists():
        target.parent.mkdir(exist_ok=True)
        try:
            target.hardlink_to(source)
        except OSError:
            Path(shutil.copy(source, target.with_name(f".{target.stem}.partial"))).replace(target)
