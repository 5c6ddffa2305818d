"""The functions that `import trompe` offers, and that the commands call."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, overload

from pydantic import NonNegativeInt

from trompe.context import Context, Pspm
from trompe.defences.calibration import Calibration, load_calibration, require_enough_images
from trompe.defences.defence import DEFENCES, unnamed
from trompe.defences.finding import Finding
from trompe.defences.load import fit_calibration, load_defence, split_files, unfitted
from trompe.detectors.base import Detector
from trompe.detectors.load import load_detector
from trompe.engine.campaign import Campaign
from trompe.engine.result import Result
from trompe.engine.setup import Detectors, Setup
from trompe.errors import TrompeError
from trompe.plugins.loading import PluginLike, load_plugin
from trompe.storage.files import PathLike
from trompe.storage.validation import validated
from trompe.values.images import ImageLike, is_batch, list_images, load_image
from trompe.values.request import DEFAULT_RETRIES, Request, parse_eps
from trompe.values.scene import Scene


@overload
def attack(
    image: list[Any],
    request: Request | str,
    surrogates: Detectors = (),
    victims: Detectors = (),
    **settings: Any,
) -> list[Result]: ...
@overload
def attack(
    image: ImageLike,
    request: Request | str,
    surrogates: Detectors = (),
    victims: Detectors = (),
    **settings: Any,
) -> Result: ...
def attack(
    image: Any,
    request: Request | str,
    surrogates: Detectors = (),
    victims: Detectors = (),
    **settings: Any,
) -> Result | list[Result]:
    """A result for an image, and a list of them for a list or a batch. A string as the request is
    a target; `settings` are `campaign`'s.
    """
    prepared = campaign(surrogates, victims, **settings)
    asked = Request(request) if isinstance(request, str) else request
    if is_batch(image):
        return prepared.run([prepared.prepare(one, asked) for one in image])
    return prepared.run([prepared.prepare(image, asked)])[0]


def campaign(
    surrogates: Detectors = (),
    victims: Detectors = (),
    *,
    planner: PluginLike | None = None,
    perturber: PluginLike | None = None,
    eps: int | str = 10,
    context: PathLike | Context | None = None,
    eta: float | None = None,
    seed: int = 0,
    pspm: PathLike | Pspm | None = None,
    any_pspm: bool = False,
    retries: int = DEFAULT_RETRIES,
    defences: Sequence[PluginLike] = (),
    defender_context: PathLike | Context | None = None,
    calibration: PathLike | Calibration | None = None,
    second: str | Detector | None = None,
    evade: PluginLike | None = None,
    queries: int = 0,
    device: str | None = None,
    **options: Any,
) -> Campaign:
    """Load and check everything once, for any number of images.

    With no victims, the surrogates are judged; with no surrogates, the default ones attack.
    `options`, such as `steps`, are the planner's or the perturber's.
    """
    budget = parse_eps(eps)
    contexts: Any = {"context": context, "defender_context": defender_context, "eta": eta}
    setup = Setup(surrogates, victims, **contexts, seed=seed, device=device)
    names = _defend(setup, [*([evade] if evade else []), *defences], calibration, second)
    evaded = names[0] if evade else None
    # Asking the victim what is in the image is a query too.
    looks = validated(NonNegativeInt, queries, "queries") > 1 and setup.has_default
    searching = retries, evaded, int(queries) - looks
    method = setup.method(budget, planner, perturber, options, pspm, any_pspm, *searching)
    settings = method.attacker.describe() | {"eps": budget, "evade": evaded, "queries": queries}
    for key, one in (("context", setup.known), ("defender_context", setup.checked)):
        settings[key] = {"name": one.name, "digest": one.digest, "eta": one.cooccurrence.eta}
    settings["victims"] = [victim.detector.describe() for victim in setup.victims]
    asks = {"retries": retries} if method.attacker.planner.traits.further_plans else {}
    return Campaign(setup, method, settings | asks, looks)


def _defend(setup: Setup, named: Sequence[Any], calibration: Any, second: Any) -> list[str]:
    """The calibration goes to the defence that it was made for, which is added if it is ours."""
    named, position = list(dict.fromkeys(named)), 0
    if calibration is not None:
        made_for = (calibration := load_calibration(calibration)).made_for["defence"]
        plugins = (load_plugin("defence", split_files(one)[0], DEFENCES) for one in named)
        fits = [
            (unnamed(p.describe()) == unnamed(made_for), p.name == made_for["name"])
            for p in plugins
        ]
        if not any(map(any, fits)) and (made_for["name"] in DEFENCES or not named):
            named, fits = [*named, None], [*fits, (True, True)]
        position = fits.index(max(fits))
    elif second is not None and not named:
        raise TrompeError("a second detector is for the guard; give its --calibration too")
    files = {"calibration": calibration, "second": second}
    return [setup.defend(one, **files if at == position else {}) for at, one in enumerate(named)]


def calibrate(
    images: PathLike | Iterable[ImageLike],
    detector: str | Detector,
    *,
    defence: PluginLike = "guard",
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
        defence: PluginLike | None = None,
        second: str | Detector | None = None,
        context: PathLike | Context = "coco",
        device: str | None = None,
    ) -> None:
        loaded = load_detector(detector, device=device)
        self.defence = load_defence(
            defence, loaded, context=context, calibration=calibration, second=second, device=device
        )
        self.detector = self.defence.detector or loaded

    @overload
    def __call__(self, image: list[Any]) -> list[Checked]: ...
    @overload
    def __call__(self, image: ImageLike) -> Checked: ...
    def __call__(self, image: Any) -> Checked | list[Checked]:
        if is_batch(image):
            return [self(one) for one in image]
        pixels = load_image(image)
        scene = self.detector.detect(pixels)
        return Checked(scene, self.defence(scene, pixels))
