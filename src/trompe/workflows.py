"""Studies and audits from start to report."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trompe.detectors.base import Detector
from trompe.errors import TrompeError
from trompe.progress import Deadline, Progress
from trompe.report.audit import write_audit_report
from trompe.report.page import require_replaceable
from trompe.report.study import write_study_report
from trompe.storage.files import PathLike
from trompe.studies.audit.run import run_audit
from trompe.studies.config import read_study
from trompe.studies.folder import Folder
from trompe.studies.results import Results
from trompe.studies.run import Estimate, prepare, work
from trompe.studies.study import Study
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
    part, folder, progress = Part.parse(shard), Folder(Path(out)), progress or Progress()
    loaded = Study(read_study(Path(path)), Path(path).parent, device)
    with folder.opened():
        due, estimate = prepare(loaded, folder, part, progress)
        progress.say(str(estimate))
        work(loaded, folder, due, progress, cluster, workers)
        write_study_report(results := Results.read(folder))
    return results


def check_study(
    path: Path, out: Path, shard: str | None, device: str | None, progress: Progress
) -> Estimate:
    """Everything that `study` checks, with nothing written."""
    part, loaded = Part.parse(shard), Study(read_study(path), path.parent, device)
    return prepare(loaded, Folder(out), part, progress, writes=False)[1]


def report_study(paths: Sequence[Path], out: Path | None, progress: Progress) -> Results:
    """Merge the shards into `out`, or into the first of them, and write the report there."""
    shards = [folder for folder in map(Folder, paths) if folder.has_cases]
    if not shards:
        raise TrompeError(f"{paths[0]} holds no study; name the --out folder of trompe study")
    for path in paths:  # a job of an array may have died before it wrote anything
        if not Folder(path).has_cases:
            progress.say(f"{path} holds no study, and is left out.")
    with (into := Folder(out) if out else shards[0]).opened():
        into.merge(shards)
        write_study_report(results := Results.read(into))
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
    settings = surrogates, second, seed, device, progress or Progress()
    summary = run_audit(Path(dataset), detector, folder, until, *settings)
    write_audit_report(folder, summary)
    return summary
