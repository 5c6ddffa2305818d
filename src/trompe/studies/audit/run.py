"""Running an audit: two studies that stop when the time is up."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trompe.datasets import Dataset, load_splits
from trompe.detectors.base import Detector
from trompe.detectors.load import load_detector
from trompe.detectors.surrogate import Surrogate
from trompe.errors import TrompeError
from trompe.perturbers.descent import check_gradient
from trompe.plugins.loading import Spec
from trompe.progress import Deadline, OutOfTime, Progress
from trompe.storage.digests import digest, file_digest
from trompe.storage.files import exclusive, read_json, write_json
from trompe.storage.privacy import without_folders
from trompe.studies.accuracy import recalled
from trompe.studies.audit.doubts import disagreement
from trompe.studies.audit.preparation import calibration_file, context_file, photographs
from trompe.studies.audit.summary import OWN, TRANSFER, read_summary, summarise
from trompe.studies.cases import CaseSource, StudyCase
from trompe.studies.config import StudyFile
from trompe.studies.folder import Folder
from trompe.studies.results import Truth
from trompe.studies.study import Study
from trompe.values.images import load_image, pixel_digest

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
_SECOND = "second"  # its name in the studies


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
    if missing := [label for label in training.labels if label not in victim.labels]:
        raise TrompeError(
            f"{victim.name} lacks the dataset's labels {', '.join(missing[:8])}; if it knows them "
            "by other names, give those of the dataset with labels=FILE"
        )
    attackers = _attackers(victim, surrogates, progress)
    doubt = disagreement(victim, tested) if OWN in attackers else None
    others = {name: load_detector(name, device=device) for name in surrogates}
    for other in others.values():
        other.keeping(training.labels)
    consulted = load_detector(second, device=device) if second else None
    loaded = {**others, victim.name: victim} | ({_SECOND: consulted} if consulted else {})
    identity = digest(sorted(path.name for path in tested))
    settings = {
        "detector": victim.key,
        "dataset": identity,
        "seed": seed,
        "second detector": consulted and consulted.fingerprint,
        "set of surrogates": [other.fingerprint for other in others.values()],
    }
    with exclusive(folder / "audit.lock", str(folder)):
        earlier = _claim(folder, settings)
        context_path, context = context_file(training, folder, source.resolve().name)
        calibration = calibration_file(
            victim, consulted, calibrating, folder, until.share(0.3), progress
        )
        files = {"calibration": calibration and calibration.name, "second": second and _SECOND}
        guard = calibration and str(Spec("guard").with_options(**files))
        clean = _clean_recall(victim, held_out, tested, earlier, until.share(0.08), progress)
        for position, (part, names) in enumerate(attackers.items()):
            cases = {"images": str(tested[0].parent), "cases": len(tested), "requests": _REQUESTS}
            sides = {
                "surrogates": names,
                "victims": [victim.name],
                "defences": [guard] * bool(guard),
            }
            shared = {"seed": seed, "context": context_path.name}
            file = StudyFile.model_validate(cases | sides | shared | _LADDERS[part])
            study = Study(file, folder, device, loaded)
            share = until.share(1 / (len(attackers) - position))
            _spend(study, Folder(folder / part), held_out, tested, share, progress)
        about = {
            "detector": victim.describe()
            | {"name": without_folders(victim.name), "fingerprint": victim.fingerprint},
            "dataset": {
                "name": source.resolve().name,
                "photographs": len(tested),
                "digest": identity,
            },
            "surrogates": list(map(without_folders, surrogates)),
            "surrogate_fingerprints": settings["set of surrogates"],
            "disagreement": doubt,
            "seed": seed,
            "guard": calibration and calibrated_on,
        }
        summary = summarise(folder, list(attackers), about, clean, context.labels)
        write_json(folder / "summary.json", summary)
    return summary


def _claim(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """The folder's earlier summary, if it is of this very audit. Surrogates may be added."""
    path = folder / "audit.json"
    before = read_json(path) if path.exists() else settings
    for name, value in settings.items():
        if not isinstance(before, dict) or before.get(name) not in (value, []):
            raise TrompeError(
                f"{folder} holds an audit with another {name}; write to another folder"
            )
    summary = read_summary(folder) if (folder / "summary.json").exists() else {}
    write_json(path, settings)
    return summary


def _attackers(
    victim: Detector, surrogates: Sequence[str], progress: Progress
) -> dict[str, list[str]]:
    parts = {TRANSFER: list(surrogates)} if surrogates else {}
    try:
        check_gradient(Surrogate.of(victim))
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
    stored = {
        entry["name"]: (picture, entry)
        for picture, entry in earlier.get("clean_images", {}).items()
    }
    found: dict[str, Any] = {}
    read = progress.through(
        "clean images", paths[:_MOST_CLEAN], lambda path: _annotated(dataset, path)
    )
    for path, (truth, source) in read:
        picture, entry = stored.get(path.name, ("", {}))
        if entry.get("source") == source:
            found[picture] = entry
        elif until.left > 0 or not found:
            try:
                image = load_image(path)
            except TrompeError as error:
                progress.say(f"skipped: {error}")
                continue
            scene = victim.detect(image).keeping(dataset.labels)
            found[pixel_digest(image)] = {
                "name": path.name,
                "source": source,
                "truth": digest(truth),
                "objects": recalled(truth, scene),
                "reports": len(scene.objects),
            }
        elif path.name not in stored:
            break
    return found


def _annotated(dataset: Dataset, path: Path) -> tuple[Truth, str]:
    """With a digest of both the file and its annotations, as either may be corrected."""
    truth = dataset.annotations_of(path) or []
    return truth, digest(file_digest(path), truth)


def _spend(
    study: Study,
    folder: Folder,
    dataset: Dataset,
    paths: Sequence[Path],
    until: Deadline,
    progress: Progress,
) -> None:
    source = CaseSource(study.file, study.setup, folder, dataset)
    source.seed = 0  # the same targets in every audit, so that any two can be paired
    cases: list[StudyCase] = []
    progress.start(f"attacking ({folder.path.name}), in seconds", max(until.left, 1))
    with folder.opened(), suppress(OutOfTime):
        try:
            for case in source.drawn(paths, turns=1):
                if not folder.is_finished(case.id, study.key):
                    # The report takes a few seconds, and longer with more cases.
                    start, limit = time.monotonic(), Deadline(until.at - 3 - 0.04 * len(cases))
                    for problem in study.work_on(folder, [case], limit.enforce):
                        progress.say(f"failed: {problem}")
                    progress.advance(time.monotonic() - start)
                cases.append(case)
        finally:
            source.save()
            folder.define(study.manifest(), [case.line(folder.path) for case in cases])
