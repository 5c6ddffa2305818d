from pathlib import Path

from trompe.cli import options
from trompe.cli.output import show, show_json, working


def detect(
    image: Path,
    detector: options.Detector,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Show what a detector reports."""
    from trompe.images import load_image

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
