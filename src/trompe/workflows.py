"""Studies and audits from start to report."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trompe.audits.clock import Deadline
from trompe.audits.compare import Comparison, compare_audits
from trompe.audits.run import run_audit
from trompe.detectors.base import Detector
from trompe.errors import TrompeError
from trompe.progress import Progress
from trompe.report.audit import write_audit_report
from trompe.report.page import require_replaceable
from trompe.report.study import write_study_report
from trompe.storage.files import PathLike
from trompe.studies.bench import Bench
from trompe.studies.config import read_study
from trompe.studies.estimate import Estimate
from trompe.studies.results import Results
from trompe.studies.run import dry_run, run
from trompe.studies.shards import merge
from trompe.studies.store import Store
from trompe.values.parts import Part


def study(
    path: PathLike,
    out: PathLike,
    *,
    shard: str | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Results:
    """Run what is still to do, and write the report. `results.rows` is a list of dicts."""
    part, store, config = Part.parse(shard), Store(Path(out)), read_study(Path(path))
    bench = Bench(config, Path(path).parent, device)
    with store.opened():
        run(bench, store, part, progress or Progress(), cluster, workers)
        results = Results.read(store)
        write_study_report(results)
    return results


def check_study(
    path: Path, out: Path, shard: str | None, device: str | None, progress: Progress
) -> Estimate:
    part = Part.parse(shard)
    return dry_run(Bench(read_study(path), path.parent, device), Store(out), part, progress)


def report_study(
    folders: Sequence[Path], out: Path | None = None, progress: Progress | None = None
) -> Results:
    """Merge the shards into `out`, or into the first of them, and write the report there."""
    stores = [store for store in map(Store, folders) if store.has_cases]
    if not stores:
        raise TrompeError(f"{folders[0]} holds no study; name the --out folder of trompe study")
    # A job of an array may have died before it wrote anything.
    for folder in folders:
        if progress and Store(folder) not in stores:
            progress.say(f"{folder} holds no study, and is left out.")
    into = Store(out) if out else stores[0]
    with into.opened():
        merge(stores, into)
        results = Results.read(into)
        write_study_report(results)
    return results


def audit(
    dataset: PathLike,
    detector: str | Detector,
    out: PathLike,
    *,
    minutes: float = 15,
    surrogates: Sequence[str] = (),
    second: str | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: Progress | None = None,
    started: float | None = None,
) -> dict[str, Any]:
    """Returns summary.json. The minutes count from now, or from `started` (monotonic)."""
    if not 0 < minutes < float("inf"):
        raise TrompeError(f"an audit needs some minutes, so not {minutes:g}")
    folder, until = Path(out), Deadline((started or time.monotonic()) + 60 * minutes)
    require_replaceable(folder / "report.html")
    summary = run_audit(
        Path(dataset),
        detector,
        folder,
        until,
        surrogates,
        second,
        seed,
        device,
        progress or Progress(),
    )
    write_audit_report(folder, summary)
    return summary


def compare(old: PathLike, new: PathLike, max_drop: float = 0.05) -> Comparison:
    """Two audits' folders. `max_drop` is in recall, so 0.05 allows 60% to fall to 55%."""
    return compare_audits(Path(old), Path(new), max_drop)
