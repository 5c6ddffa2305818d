from pathlib import Path
from typing import Annotated

import typer

from trompe.cli import options
from trompe.cli.output import show, show_json, working


def detect(
    image: Path,
    detector: options.Detector,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Show what a detector reports."""
    from trompe.values.images import load_image

    pixels = load_image(image)
    with working():
        from trompe.detectors.load import load_detector

        scene = load_detector(detector, device=device).detect(pixels)
    if json:
        show_json(scene.to_dict())
        return
    for index, found in enumerate(scene.objects):
        box = ",".join(f"{value:.0f}" for value in found.box)
        show(f"{index:>3}  {found.label:<16} {found.score:.2f}  {box}")
    if not scene.objects:
        show("Nothing was detected.")


def doctor(
    detector: options.Detector,
    image: Annotated[
        Path | None, typer.Argument(help="One of its own kind. By default a cup of coffee.")
    ] = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Check a detector before a long run. Exits 1 if it is not fit to be a surrogate."""
    from trompe.values.images import coffee, load_image

    pixels = load_image(image) if image else coffee()
    with working():
        from trompe.detectors.load import load_detector
        from trompe.studies.doctor import examine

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
