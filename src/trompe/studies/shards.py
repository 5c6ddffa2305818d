"""Merging the shards of a study."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from trompe.errors import TrompeError
from trompe.result import relative_path
from trompe.studies.store import SECTIONS, Store


def merge(sources: Sequence[Store], into: Store) -> None:
    """Copy the work of shards of one study into one folder, which may be the first of them."""
    first = sources[0]
    manifest, cases = first.manifest(), first.cases()
    for other in [*sources[1:], *([into] if into.exists else [])]:
        same_cases = [case["id"] for case in other.cases()] == [case["id"] for case in cases]
        if other.manifest()["key"] != manifest["key"] or not same_cases:
            raise TrompeError(
                f"{other.folder} and {first.folder} differ in settings, weights or images; "
                "run both again from the same study file, or report on each alone"
            )
    moved = [
        case | {"image": relative_path(first.folder / case["image"], into.folder)} for case in cases
    ]
    into.define(manifest | {"shards": max(store.manifest()["shards"] for store in sources)}, moved)
    for source in (store for store in sources if not store.folder.samefile(into.folder)):
        for sights in source.folder.glob("store/seen-*.json"):
            _copy(sights, into.folder / "store" / sights.name)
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
