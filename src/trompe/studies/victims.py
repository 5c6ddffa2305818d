"""A study's victims, each with the defences that watch it."""

from collections.abc import Callable
from pathlib import Path

from trompe.context import Context
from trompe.defences.defence import Defence
from trompe.defences.load import load_defence
from trompe.detectors.base import Detector
from trompe.errors import TrompeError
from trompe.plugins.loading import Spec
from trompe.studies.config import Study
from trompe.verdict import Victim


def load_victims(
    study: Study,
    context: Context,
    detector_named: Callable[[str], Detector],
    base: Path,
    device: str | None,
) -> list[Victim]:
    names = study.victims or study.surrogates
    detectors = list({d.name: d for d in map(detector_named, names)}.values())
    defences: list[dict[str, Defence]] = [{} for _ in detectors]
    for spec in map(Spec.parse, dict.fromkeys(["clique", *study.defences])):
        options = dict(spec.options)
        calibration, second = options.pop("calibration", None), options.pop("second", None)
        errors = []
        for detector, own in zip(detectors, defences, strict=True):
            try:
                defence = load_defence(
                    str(Spec(spec.name, options)),
                    detector,
                    context=context,
                    calibration=calibration and str(calibration),
                    second=second and detector_named(second),
                    base=base,
                    device=device,
                )
            except TrompeError as error:
                errors.append(error)
                continue
            name = str(Spec(defence.name, options))
            # Two calibrations of one defence for one victim are told apart by their files.
            own[str(spec) if name in own and calibration else name] = defence
        # A calibration is for one victim, so it may fail to fit the others.
        if errors and (not calibration or len(errors) == len(detectors)):
            raise errors[0]
    return [
        Victim(detector, context.fitted_to(detector.labels), own)
        for detector, own in zip(detectors, defences, strict=True)
    ]
