from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trompe.cli import options
from trompe.cli.output import show, show_json, working
from trompe.errors import TrompeError


def calibrate(
    images: Annotated[
        list[Path], Argument(help="Clean photographs, like those that will be checked.")
    ],
    detector: options.Detector,
    out: options.OutFile,
    defence: Annotated[
        str, Option(metavar="NAME", help="guard, clique, layout or python:...")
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
    from trompe.values.images import Image, list_images, load_image

    paths, rate = list_images(images), options.share(false_alarms)
    require_enough_images(len(paths), rate)
    CALIBRATION_FORMAT.check_writable(out)
    with working() as progress:
        from trompe import api

        def readable() -> Iterator[Image]:
            progress.start("calibrating", len(paths))
            for path in paths:
                try:
                    yield load_image(path)
                except TrompeError as error:
                    progress.say(f"skipped: {error}")
                progress.advance()

        fitted = api.calibrate(
            readable(),
            detector,
            defence=defence,
            second=second,
            false_alarms=rate,
            context=context,
            device=device,
        )
        fitted.save(out)
    if json:
        show_json(
            {
                "out": str(out),
                "images": len(fitted.images),
                "false_alarms": rate,
                "signals": fitted.signals,
            }
        )
    else:
        show(
            f"{out}: calibrated on {len(fitted.images)} images, "
            f"to flag at most {rate:.1%} of clean ones like them."
        )
