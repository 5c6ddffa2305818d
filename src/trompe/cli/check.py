import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from trompe.cli import options
from trompe.cli.output import complain, show, show_json, tell, working
from trompe.errors import TrompeError

if TYPE_CHECKING:
    from trompe.defences.finding import Finding
    from trompe.values.scene import Scene


def check(
    inputs: Annotated[
        list[Path], typer.Argument(help="Images, scene files, COCO results files or folders.")
    ],
    detector: options.MaybeDetector = None,
    defence: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="clique (default), scene, layout, guard, guard-scene or python:..."
        ),
    ] = None,
    context: options.Context = "coco",
    eta: options.Eta = 0,
    calibration: options.Calibration = None,
    second: options.Second = None,
    annotations: options.Annotations = None,
    threshold: options.Threshold = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Run a defence. Exits 1 if it flags anything."""
    from trompe.cli.inputs import SceneReader, expanded, require_fit
    from trompe.context import load_context
    from trompe.defences.load import load_defence

    paths = expanded(inputs, with_images=detector is not None)
    reader = SceneReader(detector, device, annotations, threshold)
    flagged = failed = False
    stdout = sys.stdout
    with working() as progress:
        known = load_context(context).at(eta)
        files = options.named(locals(), "calibration second device")
        guard = load_defence(defence, reader.detector, context=known, **files)
        for note in guard.context.notes if guard.context else ():
            tell(note)
        progress.start("checking", len(paths))
        for path in paths:
            try:
                for seen in reader.read(path, needs_size=guard.plugin.traits.needs_size):
                    if guard.context:
                        require_fit(seen, guard.context)
                    found = guard(seen.scene, seen.image)
                    flagged |= found.flagged
                    with redirect_stdout(stdout):
                        _show(seen.name, seen.scene, found, json)
            except TrompeError as error:
                complain(error)
                failed = True
            progress.advance()
    raise typer.Exit(2 if failed else int(flagged))


def _show(name: str, scene: "Scene", found: "Finding", json: bool) -> None:
    if json:
        at = found.object
        blamed = None if at is None else {"index": at, **scene.objects[at].to_dict()}
        show_json({"input": name, **vars(found), "object": blamed})
    else:
        decision = "FLAGGED" if found.flagged else "passed"
        show(f"{name}: {decision}, score {found.score:.3g}: {found.reason}")


def calibrate(
    images: Annotated[
        list[Path], Argument(help="Clean photographs, like those that will be checked.")
    ],
    detector: options.Detector,
    out: options.OutFile,
    defence: Annotated[
        str, Option(metavar="NAME", help="guard, guard-scene, scene, clique, layout or python:...")
    ] = "guard",
    second: options.Second = None,
    false_alarms: Annotated[
        str, Option(metavar="SHARE", help="The share of clean images that may be flagged.")
    ] = "0.05",
    context: options.Context = "coco",
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Fit a defence's threshold to your own clean, unlabelled images."""
    from trompe.defences.calibration import CALIBRATION_FORMAT, require_enough_images
    from trompe.values.images import list_images, load_image

    paths, rate = list_images(images), options.share(false_alarms)
    require_enough_images(len(paths), rate)
    CALIBRATION_FORMAT.check_writable(out)
    with working() as progress:
        from trompe import api

        clean = (image for _, image in progress.through("calibrating", paths, load_image))
        settings: Any = {"defence": defence, "second": second, "context": context, "device": device}
        fitted = api.calibrate(clean, detector, false_alarms=rate, **settings)
        fitted.save(out)
    count = len(fitted.images)
    about = {"out": str(out), "images": count, "false_alarms": rate, "signals": fitted.signals}
    told = (
        f"{out}: calibrated on {count} images, to flag at most {rate:.1%} of clean ones like them."
    )
    show_json(about) if json else show(told)
