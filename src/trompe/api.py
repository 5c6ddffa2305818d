"""The functions that `import trompe` offers, and that the commands call."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from trompe.assembly import (
    Part,
    check_pspm,
    default_perturber,
    make_attacker,
    require_unseen_layouts,
    routed_options,
)
from trompe.context import Context, Pspm, load_context
from trompe.defences.calibration import Calibration, load_calibration, require_enough_images
from trompe.defences.defence import DEFENCES
from trompe.defences.finding import Finding
from trompe.defences.load import fit_calibration, load_defence, unfitted
from trompe.detectors.base import Detector
from trompe.detectors.load import load_detector
from trompe.errors import TrompeError
from trompe.loops.campaign import Campaign
from trompe.loops.evade import evading
from trompe.loops.few_query import DEFAULT_RETRIES
from trompe.loops.method import Method
from trompe.result import Result
from trompe.storage.files import PathLike
from trompe.values.images import ImageLike, list_images, load_image
from trompe.values.request import Request, parse_eps
from trompe.values.scene import Scene
from trompe.verdict import Victim

Detectors = str | Detector | Sequence[str | Detector]


def attack(
    image: ImageLike,
    request: Request | str,
    surrogates: Detectors,
    victims: Detectors = (),
    **settings: Any,
) -> Result:
    """Attack one image. A string as the request is a target; `settings` are `campaign`'s."""
    prepared = campaign(surrogates, victims, **settings)
    asked = Request(request) if isinstance(request, str) else request
    return prepared.run([prepared.prepare(image, asked)])[0]


def campaign(
    surrogates: Detectors,
    victims: Detectors = (),
    *,
    planner: Part | None = None,
    perturber: Part | None = None,
    eps: int | str = 10,
    context: PathLike | Context = "coco",
    eta: float | None = None,
    seed: int = 0,
    pspm: PathLike | Pspm | None = None,
    any_pspm: bool = False,
    retries: int = DEFAULT_RETRIES,
    defences: Sequence[Part] = (),
    defender_context: PathLike | Context | None = None,
    calibration: PathLike | Calibration | None = None,
    second: str | Detector | None = None,
    evade: Part | None = None,
    device: str | None = None,
    **options: Any,
) -> Campaign:
    """Load and check everything once, for any number of images.

    With no victims, the surrogates are judged. `options`, such as `steps`, are the planner's or
    the perturber's.
    """
    budget = parse_eps(eps)
    known = load_context(context)
    checked = known if defender_context is None else load_context(defender_context)
    if eta is not None:
        known, checked = known.at(eta), checked.at(eta)
    loaded: dict[object, Detector] = {}
    sources = _detectors(surrogates, device, loaded)
    targets = _detectors(victims, device, loaded) or sources
    chosen = perturber or (
        "whitebox" if evade or budget == "min" else default_perturber(sources, targets)
    )
    routed = routed_options(options, planner, chosen, others=campaign.__kwdefaults__ or ())
    attacker = make_attacker(sources, known, planner, chosen, seed, pspm, routed[0], routed[1])
    if not any_pspm:
        check_pspm(attacker, budget)

    parts = list(dict.fromkeys([*([evade] if evade else []), *defences]))
    fitted = None if calibration is None else load_calibration(calibration)
    judged = [_victim(target, checked, parts, fitted, second, device) for target in targets]
    guards = [guard for victim in judged for guard in victim.defences.values()]
    for guard in guards:
        require_unseen_layouts(guard, attacker)
    method = Method(attacker, retries)
    if evade:
        method = Method(evading(attacker, guards[0]), retries, guards[0].name)
    method.check(budget)
    if budget != 0:
        method.attacker.check()
    return Campaign(method, tuple(judged), budget)


def _victim(
    detector: Detector,
    context: Context,
    parts: Sequence[Part | None],
    calibration: Calibration | None,
    second: str | Detector | None,
    device: str | None,
) -> Victim:
    context = context.fitted_to(detector.labels)
    name = calibration.made_for["defence"]["name"] if calibration else None
    if calibration and name in DEFENCES and name not in parts:
        parts = [*parts, name]
    elif calibration and not parts:
        parts = [None]  # to be told to name it
    if second is not None and not parts:
        raise TrompeError("a second detector is for the guard; give its --calibration too")
    calibrated = parts.index(name) if name in parts else 0
    defences = {}
    for position, part in enumerate(parts):
        own: dict[str, Any] = (
            {"calibration": calibration, "second": second} if position == calibrated else {}
        )
        defence = load_defence(part, detector, context=context, device=device, **own)
        defences[defence.name] = defence
    return Victim(detector, context, defences)


def _detectors(
    given: Detectors, device: str | None, loaded: dict[object, Detector]
) -> list[Detector]:
    names = list(given) if isinstance(given, list | tuple) else [given]
    for name in names:
        if name not in loaded:
            loaded[name] = load_detector(name, device=device)  # type: ignore[arg-type]
    return [loaded[name] for name in dict.fromkeys(names)]


def calibrate(
    images: PathLike | Iterable[ImageLike],
    detector: str | Detector,
    *,
    defence: Part = "guard",
    second: str | Detector | None = None,
    false_alarms: float = 0.05,
    context: PathLike | Context = "coco",
    device: str | None = None,
) -> Calibration:
    """Fit a defence's threshold to clean, unlabelled images: a folder, or any images."""
    sources = list_images([images]) if isinstance(images, str | os.PathLike) else images
    if isinstance(sources, Sequence):
        require_enough_images(len(sources), false_alarms)
    bound = unfitted(
        defence, load_detector(detector, device=device), context, second, device=device
    )
    return fit_calibration(bound, map(load_image, sources), false_alarms)


class Checked(NamedTuple):
    scene: Scene
    finding: Finding


class Guarded:
    """A detector with a defence in front. Calling it gives the scene and the finding."""

    def __init__(
        self,
        detector: str | Detector,
        calibration: PathLike | Calibration | None = None,
        *,
        defence: Part | None = None,
        second: str | Detector | None = None,
        context: PathLike | Context = "coco",
        device: str | None = None,
    ) -> None:
        loaded = load_detector(detector, device=device)
        self.defence = load_defence(
            defence, loaded, context=context, calibration=calibration, second=second, device=device
        )
        self.detector = self.defence.detector or loaded

    def __call__(self, image: ImageLike) -> Checked:
        pixels = load_image(image)
        scene = self.detector.detect(pixels)
        return Checked(scene, self.defence(scene, pixels))
