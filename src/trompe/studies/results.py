"""Reading a study's results, and writing results.jsonl."""

import html
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from trompe.engine.store import Held
from trompe.errors import needs_extra
from trompe.storage.digests import digest
from trompe.storage.files import write_atomically, write_json_lines
from trompe.studies.folder import Folder, Row
from trompe.studies.stats import Rate

Truth = list[dict[str, Any]]  # label, box, and whether to ignore it, as a crowd or a difficult one
_BULKY = ("plan", "scene")


@dataclass(frozen=True)
class Results:
    """`rows` and `clean` come without their plans and scenes, which `whole` reads case by case."""

    folder: Folder
    manifest: dict[str, Any]
    cases: dict[str, Row]
    rows: list[Row]
    clean: list[Row]
    unfinished: list[Row]

    def __repr__(self) -> str:
        return f"<Results of {self.folder.path}: {len(self.cases)} cases, {len(self.rows)} rows>"

    def to_pandas(self) -> Any:
        """A row for each of `rows`, with columns such as `defences.scene.flagged`."""
        with needs_extra("pandas", "a data frame"):
            import pandas

        return pandas.json_normalize(self.rows)

    def _repr_html_(self) -> str:
        """For a notebook: the tables that its report leads with."""
        path = self.folder.path / "tables.html"
        return path.read_text("utf-8") if path.exists() else html.escape(repr(self))

    @classmethod
    def read(cls, folder: Folder) -> "Results":
        cases = {case["id"]: case for case in folder.cases()}
        results = cls(folder, folder.manifest(), cases, [], [], [])
        for _, rows, clean, _ in results.whole():
            results.rows.extend({k: v for k, v in row.items() if k not in _BULKY} for row in rows)
            results.clean.extend({k: v for k, v in row.items() if k not in _BULKY} for row in clean)
        finished = {row["case"] for row in results.rows}
        results.unfinished.extend(case for case in cases.values() if case["id"] not in finished)
        return results

    def whole(
        self, only: Sequence[str] | None = None
    ) -> Iterator[tuple[Row, list[Row], list[Row], Held]]:
        """Each finished case, with its rows, its victims' clean rows and its record."""
        for name in self.cases if only is None else only:
            case, record = self.cases[name], self.folder.load(name)
            if judged := record["judged"].get(self.manifest["key"]):
                rows = [{"image": case["image"], **row} for row in judged["rows"]]
                clean = [
                    {"case": name, "image": case["image"], "picture": case["picture"], **row}
                    for row in judged["clean"]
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

    def write_rows(self) -> None:
        """results.jsonl. Rows there that are no longer the study's move to a file in earlier/."""
        path = self.folder.path / "results.jsonl"
        if path.exists():
            current = {c for _, rows, _, _ in self.whole() for row in rows for c in _claims(row)}
            with path.open(encoding="utf-8", errors="replace") as stream:
                gone = [line for line in stream if _is_superseded(line, current)]
            if gone:
                write_atomically(path.parent / "earlier" / f"results-{digest(gone)}.jsonl", gone)
        write_json_lines(path, (row for _, rows, _, _ in self.whole() for row in rows))


def _claims(row: Row) -> set[str]:
    """One for each defence, so that a row that has only gained a defence is still the same."""
    if row["status"] != "done":
        return set()
    about = [row[key] for key in ("case", "method", "eps", "victim", "scene_key", "fooled")]
    return {digest(about, finding) for finding in row["defences"].items()}


def _is_superseded(line: str, current: set[str]) -> bool:
    try:
        return not _claims(json.loads(line)) <= current
    except (ValueError, LookupError, TypeError):
        return bool(line.strip())  # someone's edit, which is theirs to throw away


def counts(row: Row) -> bool:
    """Whether the row is in a rate's denominator."""
    return bool(row["status"] == "done" and not row["already_met"])


def grouped(rows: Iterable[Row], *keys: str) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return dict(groups)


def fooled(rows: Iterable[Row], key: str = "fooled") -> Rate:
    return by_photograph(filter(counts, rows), itemgetter(key))


def by_photograph(rows: Iterable[Row], outcome: Callable[[Row], object]) -> Rate:
    """A rate whose interval allows for cases that share a photograph."""
    photographs = grouped(rows, "image").values()
    return Rate.pooled((sum(bool(outcome(row)) for row in own), len(own)) for own in photographs)
