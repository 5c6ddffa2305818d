"""Running an audit: two studies that stop when the time is up."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trompe.audits.clock import Deadline, OutOfTime
from trompe.audits.preparation import calibration_file, context_file, photographs
from trompe.audits.summary import AUDIT_KIND, OWN, TRANSFER, read_summary, summarise
from trompe.datasets import Dataset, load_splits
from trompe.detectors.base import Detector
from trompe.detectors.load import load_detector
from trompe.errors import TrompeError
from trompe.files import digest, exclusive, read_json, write_json
from trompe.images import load_image, pixel_digest
from trompe.perturbers.gradients import check_gradient
from trompe.progress import Progress
from trompe.studies.accuracy import recalled
from trompe.studies.bench import Bench
from trompe.studies.casework import work_on
from trompe.studies.config import Study
from trompe.studies.draw import Drawer, StudyCase, truth_of
from trompe.studies.run import manifest
from trompe.studies.store import Store

_REQUESTS = [
    {"name": "relabel", "target": "random", "object": "largest"},
    {"name": "hide", "hide": "all"},
]
_NOISE = {"name": "noise", "planner": "joint", "perturber": "noise"}
_LADDERS: dict[str, dict[str, Any]] = {
    OWN: {
        "eps": [1, 3, 10, 30],
        "methods": [
            {"name": "attack", "planner": "joint", "perturber": "whitebox", "steps": 30},
            {"name": "quick", "planner": "joint", "perturber": "whitebox", "steps": 2},
            _NOISE,
        ],
    },
    TRANSFER: {
        "eps": [10, 30],
        "methods": [
            {"name": "attack", "planner": "joint", "perturber": "transfer", "effort": 0.5},
            _NOISE,
        ],
    },
}
_MOST_CLEAN = 1000


def run_audit(
    source: Path,
    detector: str | Detector,
    folder: Path,
    until: Deadline,
    surrogates: Sequence[str],
    second: str | None,
    seed: int,
    device: str | None,
    progress: Progress,
) -> dict[str, Any]:
    training, held_out = load_splits(source)
    tested, calibrating, calibrated_on = photographs(training, held_out, source)
    victim = load_detector(detector, device=device)
    attackers = _attackers(victim, surrogates, progress)
    named = {name: name for name in surrogates} | ({"second": second} if second else {})
    loaded = {key: load_detector(name, device=device) for key, name in named.items()} | {
        victim.name: victim
    }
    identity = digest(sorted(path.name for path in tested))
    with exclusive(folder / "audit.lock", str(folder)):
        earlier = _earlier_summary(folder, victim, identity)
        context_path, context = context_file(training, folder, source.resolve().name)
        context.fitted_to(victim.labels)
        calibration = calibration_file(
            victim, loaded.get("second"), calibrating, folder, until.share(0.3), progress
        )
        guard = calibration and f"guard,calibration={calibration.name}" + ",second=second" * bool(
            second
        )
        clean = _clean_recall(victim, held_out, tested, earlier, until.share(0.08), progress)
        for position, (part, names) in enumerate(attackers.items()):
            study = Study.model_validate(
                {
                    "images": str(tested[0].parent),
                    "cases": len(tested),
                    "seed": seed,
                    "surrogates": names,
                    "victims": [victim.name],
                    "context": context_path.name,
                    "defences": [guard] if guard else [],
                    "requests": _REQUESTS,
                    **_LADDERS[part],
                }
            )
            bench = Bench(study, folder, device, loaded)
            share = until.share(1 / (len(attackers) - position))
            _spend(bench, Store(folder / part), held_out, tested, share, progress)
        about = {
            "detector": victim.describe() | {"fingerprint": victim.fingerprint},
            "dataset": {
                "name": source.resolve().name,
                "photographs": len(tested),
                "digest": identity,
            },
            "surrogates": list(surrogates),
            "seed": seed,
            "guard": calibration and calibrated_on,
        }
        summary = summarise(folder, list(attackers), about, clean, context.labels)
        write_json(folder / "summary.json", summary)
    return summary


def _earlier_summary(folder: Path, victim: Detector, dataset: str) -> dict[str, Any]:
    """One folder holds one detector's audit of one dataset."""
    claim = folder / "audit.json"
    ours = {"kind": AUDIT_KIND, "detector": victim.fingerprint, "dataset": dataset}
    if claim.exists() and read_json(claim) != ours:
        raise TrompeError(
            f"{folder} holds the audit of another detector or dataset; write to another folder"
        )
    summary = read_summary(folder) if (folder / "summary.json").exists() else {}
    write_json(claim, ours)
    return summary


def _attackers(
    victim: Detector, surrogates: Sequence[str], progress: Progress
) -> dict[str, list[str]]:
    parts = {TRANSFER: list(surrogates)} if surrogates else {}
    try:
        check_gradient(victim.surrogate())
    except TrompeError as error:
        if not surrogates:
            raise TrompeError(
                f"{error}; or audit it through other detectors with --surrogate"
            ) from None
        progress.say(f"Only the surrogates attack: {error}")
        return parts
    return {OWN: [victim.name], **parts}


def _clean_recall(
    victim: Detector,
    dataset: Dataset,
    paths: Sequence[Path],
    earlier: dict[str, Any],
    until: Deadline,
    progress: Progress,
) -> dict[str, Any]:
    """By picture, whether each annotated object is found. Cheap, so it covers more images."""
    found: dict[str, Any] = dict(earlier.get("clean_images", {}))
    known = {entry["name"] for entry in found.values()}
    due = [path for path in paths[:_MOST_CLEAN] if path.name not in known]
    progress.start("clean images", len(due))
    for path in due:
        if until.left <= 0 and found:
            break
        try:
            image = load_image(path)
        except TrompeError as error:
            progress.say(f"skipped: {error}")
            continue
        objects = recalled(truth_of(dataset, path) or [], victim.detect(image))
        found[pixel_digest(image)] = {"name": path.name, "objects": objects}
        progress.advance()
    return found


def _spend(
    bench: Bench,
    store: Store,
    dataset: Dataset,
    paths: Sequence[Path],
    until: Deadline,
    progress: Progress,
) -> None:
    drawer = Drawer(bench, store.folder, dataset)
    drawer.seed = 0  # the same targets in every audit, so that any two can be paired
    cases: list[StudyCase] = []
    progress.start(f"attacking ({store.folder.name}), in seconds", max(until.left, 1))
    with store.opened(), suppress(OutOfTime):
        try:
            for case in drawer.drawn(paths, turns=1):
                if not store.is_finished(case.id, bench.key):
                    start = time.monotonic()
                    # The report takes a few seconds, and longer with more cases.
                    for problem in work_on(
                        bench, store, [case], Deadline(until.at - 3 - 0.04 * len(cases)).enforce
                    ):
                        progress.say(f"failed: {problem}")
                    progress.advance(time.monotonic() - start)
                cases.append(case)
        finally:
            drawer.save()
            store.define(manifest(bench), [case.line(store.folder) for case in cases])
