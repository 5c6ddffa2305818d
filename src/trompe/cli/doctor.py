from pathlib import Path
from typing import Annotated

import typer

from trompe.cli import options
from trompe.cli.output import show, show_json, working


def doctor(
    detector: options.Detector,
    image: Annotated[
        Path | None, typer.Argument(help="One of its own kind. By default a cup of coffee.")
    ] = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Check a detector before a long run. Exits 1 if it is not fit to be a surrogate."""
    from trompe.images import load_image
    from trompe.sample import coffee

    pixels = load_image(image) if image else coffee()
    with working():
        from trompe.detectors.load import load_detector
        from trompe.doctor import examine

        checks = list(examine(load_detector(detector, device=device), pixels))
    healthy = all(check.ok for check in checks)
    if json:
        show_json(
            {"detector": detector, "ok": healthy, "checks": [check._asdict() for check in checks]}
        )
    else:
        for check in checks:
            show(f"{'ok' if check.ok else 'FAILED':<7}{check.name:<11}{check.detail}")
    raise typer.Exit(int(not healthy))
