"""Putting a defence together from what the user named, and calibrating one."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trompe.context import Context, load_context
from trompe.context.fitting import within
from trompe.defences.calibration import Calibration, load_calibration, require_enough_images
from trompe.defences.defence import DEFENCES, Defence
from trompe.errors import TrompeError, explained
from trompe.plugins.loading import CUSTOM, PluginLike, Spec, load_plugin
from trompe.storage.files import PathLike
from trompe.storage.privacy import without_folders
from trompe.values.images import Image, pixel_digest

if TYPE_CHECKING:
    from trompe.detectors.base import Detector


def load_defence(
    given: PluginLike | None = None,
    detector: "Detector | None" = None,
    *,
    context: PathLike | Context = "coco",
    calibration: PathLike | Calibration | None = None,
    second: "str | Detector | None" = None,
    base: Path = Path(),
    device: str | None = None,
) -> Defence:
    """With no name: the defence that the calibration is for, or else the clique check."""
    known = None if calibration is None else load_calibration(calibration, base)
    if given is None:
        given = _stored_name(known.made_for["defence"], "--defence") if known else "clique"
    second_base = base
    if second is None and known and known.made_for["second"]:
        second = _stored_name(known.made_for["second"], "--second")
        second_base = Path(known.made_for["folder"])
    return unfitted(given, detector, context, second, base, device, second_base).calibrated(known)


def split_files(given: Any) -> tuple[Any, dict[str, Any]]:
    """A defence's name without the options `calibration` and `second`, and those of them."""
    if not isinstance(given, str):
        return given, {}
    options = dict((spec := Spec.parse(given)).options)
    files: dict[str, Any] = {
        key: str(options.pop(key)) for key in ("calibration", "second") if key in options
    }
    return str(Spec(spec.name, options)), files


def _stored_name(part: dict[str, str], option: str) -> str:
    # A file that someone sent must not decide what code runs.
    if CUSTOM in part["name"].lower():
        raise TrompeError(
            f"the calibration was made with {part['name']}; name it yourself with {option}"
        )
    return part["name"]


def unfitted(
    given: PluginLike,
    detector: "Detector | None",
    context: PathLike | Context,
    second: "str | Detector | None",
    base: Path = Path(),
    device: str | None = None,
    second_base: Path | None = None,
) -> Defence:
    """The defence before any calibration."""
    function = load_plugin("defence", given, DEFENCES, base)
    fitted = load_context(context, base) if function.accepts("context") else None
    if fitted and function.traits.needs_layouts:
        fitted.require_layouts(f"the {function.name} check")
    if fitted and function.traits.reads_scene_model:
        fitted.require_scene_model(f"the {function.name} check")
    if fitted and detector:
        fitted = within(fitted, detector.labels).fitted_to(detector.labels)
        detector = detector.keeping(fitted.labels)
    if second is None:
        return Defence(function, fitted, detector)
    if not function.accepts("second"):
        raise TrompeError(f"{function.name} consults no second detector; leave out --second")
    from trompe.detectors.load import load_detector

    with explained("cannot load the second detector (--second)"):
        other = load_detector(second, device=device, base=second_base or base)
    if detector and detector.shares_weights(other):
        raise TrompeError("the second detector has the first one's weights; name an unrelated one")
    if detector and not any(label in other.labels for label in detector.labels):
        raise TrompeError(f"{other.name} knows none of the labels of {detector.name}")
    return Defence(function, fitted, detector, other)


def fit_calibration(defence: Defence, images: Iterable[Image], false_alarms: float) -> Calibration:
    """From clean, unlabelled images. A repeated image counts once."""
    assert defence.detector is not None
    rows = {}
    for image in images:
        if (picture := pixel_digest(image)) not in rows:
            rows[picture] = defence.signals(defence.detector.detect(image), image)
    require_enough_images(len(rows), false_alarms)
    names = {tuple(signal.name for signal in signals) for signals in rows.values()}
    if len(names) > 1:
        raise TrompeError(f"{defence.name} must give the same signals for every image")
    values = np.array([[signal.value for signal in signals] for signals in rows.values()])
    made_for: Any = {**defence.made_for(), "folder": str(Path.cwd()) if defence.second else None}
    made_for["detector"]["name"] = without_folders(defence.detector.name)
    return Calibration(names.pop(), values, false_alarms, made_for, tuple(rows))
