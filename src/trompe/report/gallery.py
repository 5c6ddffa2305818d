"""Before and after, for a sample of a study's attacks."""

from collections.abc import Iterable
from itertools import chain, islice, zip_longest
from typing import Any

from trompe.drawing import with_boxes
from trompe.errors import TrompeError
from trompe.files import digest
from trompe.images import load_image
from trompe.report.attacks import clean_image
from trompe.report.page import photograph
from trompe.report.rates import outcome
from trompe.scene import Scene
from trompe.studies.results import Results
from trompe.studies.rows import grouped
from trompe.studies.store import Row

GALLERY_SIZE = 48


def sample(rows: Iterable[Row], size: int = GALLERY_SIZE) -> list[Row]:
    """Drawn in turn from each method, ε, victim and outcome, so that every filter finds some."""
    shuffled = sorted(
        (row for row in rows if row["attacked"]),
        key=lambda r: digest(r["case"], r["method"], r["eps"], r["victim"]),
    )
    groups = grouped(shuffled, "method", "eps", "victim", "hit", "fooled").values()
    return list(islice(filter(None, chain.from_iterable(zip_longest(*groups))), size))


def cards(results: Results, chosen: list[Row], longest: int = 360) -> list[dict[str, Any]]:
    made = []
    for (case_id,), wanted in grouped(chosen, "case").items():
        ((case, rows, clean, _),) = results.whole([case_id])
        original = clean_image(results.store.folder / case["image"], case["picture"])
        for row in wanted:
            scene = next(
                r["scene"]
                for r in rows
                if all(r.get(k) == row[k] for k in ("method", "eps", "scene_key"))
            )
            before = next((r["scene"] for r in clean if r["victim"] == row["detector"]), None)
            try:
                after = photograph(
                    with_boxes(
                        load_image(results.store.folder / row["attacked"]),
                        Scene.from_dict(scene),
                        longest,
                    )
                )
            except TrompeError:
                continue
            shown = (
                before
                and original is not None
                and photograph(with_boxes(original, Scene.from_dict(before), longest))
            )
            made.append(
                row
                | {
                    "name": case["image"].rpartition("/")[2],
                    "outcome": outcome(row),
                    "before": shown,
                    "after": after,
                }
            )
    return made
