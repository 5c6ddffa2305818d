"""Before and after, for a sample of a study's attacks."""

from collections.abc import Iterable
from itertools import chain, islice, zip_longest
from typing import Any

from trompe.errors import TrompeError
from trompe.report.attacks import clean_image
from trompe.report.page import photograph
from trompe.report.rates import outcome
from trompe.storage.digests import digest
from trompe.studies.folder import Row
from trompe.studies.results import Results, grouped
from trompe.values.drawing import with_boxes
from trompe.values.images import Image, load_image
from trompe.values.scene import Scene

GALLERY_SIZE = 48


def sample(rows: Iterable[Row], size: int = GALLERY_SIZE) -> list[Row]:
    """Drawn in turn from each method, ε, victim and outcome, so that every filter finds some."""
    shuffled = sorted(
        (row for row in rows if row["attacked"]),
        key=lambda r: (not r["hit"], digest(r["case"], r["method"], r["eps"], r["victim"])),
    )
    groups = grouped(shuffled, "method", "eps", "victim", "hit", "fooled").values()
    return list(islice(filter(None, chain.from_iterable(zip_longest(*groups))), size))


def cards(results: Results, chosen: list[Row], longest: int = 360) -> list[dict[str, Any]]:
    """In the order chosen. An attacked image that has been deleted is left out."""
    return [card for row in chosen if (card := _card(results, row, longest))]


def _card(results: Results, row: Row, longest: int) -> dict[str, Any] | None:
    def drawn(image: Image | None, rows: list[Row], key: str, value: str) -> str | None:
        scene = next((other["scene"] for other in rows if other.get(key) == value), None)
        if image is None or scene is None:
            return None
        return photograph(with_boxes(image, Scene.from_dict(scene), longest))

    ((case, rows, clean, _),) = results.whole([row["case"]])
    try:
        attacked = load_image(results.folder.path / row["attacked"])
    except TrompeError:
        return None
    original = clean_image(results.folder.path / case["image"], case["picture"])
    return row | {
        "name": case["image"].rpartition("/")[2],
        "outcome": outcome(row),
        "before": drawn(original, clean, "victim", row["detector"]),
        "after": drawn(attacked, rows, "scene_key", row["scene_key"]),
    }
