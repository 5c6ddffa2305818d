"""Studies, audits and hardening, from start to report."""

import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from trompe.detectors.base import Detector
from trompe.errors import TrompeError
from trompe.progress import Deadline, Progress
from trompe.report.page import require_replaceable
from trompe.report.study import write_study_report
from trompe.storage.files import PathLike, write_json
from trompe.storage.validation import validated
from trompe.studies.folder import Folder
from trompe.studies.results import Results
from trompe.values.parts import Part
from trompe.values.request import parse_eps

if TYPE_CHECKING:  # these wait for torch, which writing a report again does not need
    from trompe.studies.run import Estimate


def study(
    path: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    shard: str | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Results:
    """Run what is still to do, and write the report. A study is a TOML file, or a dict with its
    keys, which may hold functions and loaded detectors. Without `cluster` or `workers`, it runs
    in this process; `workers=0` takes every core.
    """
    from trompe.studies.run import prepare, work
    from trompe.studies.study import load_study

    part, folder, progress = Part.parse(shard), Folder(Path(out)), progress or Progress()
    loaded = load_study(path, device)
    with folder.opened():
        due, estimate = prepare(loaded, folder, part, progress)
        progress.say(str(estimate))
        work(loaded, folder, due, progress, cluster, workers)
        write_study_report(results := Results.read(folder))
    return results


def check_study(
    path: Path, out: Path, shard: str | None, device: str | None, progress: Progress
) -> "Estimate":
    """Everything that `study` checks, with nothing written."""
    from trompe.studies.run import prepare
    from trompe.studies.study import load_study

    part, loaded = Part.parse(shard), load_study(path, device)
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
    minutes: float | None = None,
    cases: int | None = None,
    surrogates: Sequence[str | Detector] = (),
    second: str | None = None,
    seed: int = 0,
    device: str | None = None,
    workers: int = 1,
    progress: Progress | None = None,
    started: float | None = None,
) -> dict[str, Any]:
    """Returns summary.json. It attacks `cases` photographs, or as many as fit in `minutes` (15),
    which count from now or from `started` (monotonic). `workers=0` takes every core.
    """
    from trompe.report.audit import write_audit_report
    from trompe.studies.audit.run import Settings, run_audit

    folder, seconds = Path(out), 60 * _minutes(minutes, 15, cases, "cases")
    require_replaceable(folder / "report.html")
    until = Deadline((started or time.monotonic()) + seconds)
    settings = Settings(cases, until, surrogates, second, seed, device, workers)
    report = partial(write_audit_report, folder)
    return run_audit(Path(dataset), detector, folder, settings, progress or Progress(), report)


def harden(
    images: PathLike,
    detector: str | Detector,
    out: PathLike,
    *,
    eps: float | str = 2,
    minutes: float | None = None,
    steps: int | None = None,
    max_clean_drop: float = 0.1,
    seed: int = 0,
    device: str | None = None,
    progress: Progress | None = None,
    started: float | None = None,
) -> dict[str, Any]:
    """Writes `out`, and beside it `out`.html and `out`.json, which it returns. It trains for
    `steps`, or ends within `minutes` (30). If nothing better is found, the key "out" is None.
    """
    from trompe.detectors.load import load_detector
    from trompe.hardening.run import Settings, require_free, run_hardening
    from trompe.report.hardening import write_hardening_page

    started, path, budget = started or time.monotonic(), Path(out), parse_eps(eps)
    if budget in (0, "min"):
        raise TrompeError(f"harden needs an ε of at least 1, so not {eps}")
    if not 0 < max_clean_drop <= 1:
        raise TrompeError(
            f"the clean drop is a share, such as 0.1 or 10%, so not {max_clean_drop:g}"
        )
    length = _minutes(minutes, 30, steps, "steps")
    settings = Settings(int(budget), 0 if steps else length, steps, max_clean_drop, seed)
    page, figures = (path.with_name(f"{path.name}.{suffix}") for suffix in ("html", "json"))
    require_free(path)
    require_replaceable(page)
    if not page.exists():  # else both are of an earlier model that was moved away
        require_free(figures)
    loaded = load_detector(detector, device=device)
    summary = run_hardening(Path(images), loaded, path, settings, started, progress or Progress())
    if summary["out"]:
        write_hardening_page(page, summary)
        write_json(figures, summary)
    return summary


def _minutes(given: float | None, usual: float, count: int | None, counted: str) -> float:
    """Without end where there is a count."""
    if count is not None and given is not None:
        raise TrompeError(f"give --{counted} or --minutes, not both")
    if count is not None:
        validated(PositiveInt, count, counted)
        return math.inf
    if given is not None and not 0 < given < math.inf:
        raise TrompeError(f"it needs some minutes, so not {given:g}")
    return given or usual
