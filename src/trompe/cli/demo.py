from pathlib import Path
from typing import Annotated

import typer

from trompe.cli import options
from trompe.cli.output import show, show_json, tell, working

DETECTOR = "hf:facebook/detr-resnet-50,size=400"  # the photograph's own
TARGET = "zebra"
_STEPS = 50  # at most, so that it ends soon on a laptop
_ACTS = {"1-cup-alone": "single", "2-known-pairs": "zqa", "3-believable-scene": "joint"}
_INTRO = (
    "Three attacks turn the cup into a zebra. The first changes the cup alone, and the clique "
    "check knows that a spoon never meets a zebra. ZQA's plan uses only labels that do meet, but "
    "the scene check finds them odd at those sizes and places. The third is planned to pass both."
)


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = Path(
        "trompe-demo"
    ),
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Fool DETR and its context checks on a sample photograph."""
    from trompe.cli.attack import show_verdicts
    from trompe.report.page import require_replaceable

    require_replaceable(out / "report.html")
    tell("Loading DETR (the first run downloads 160 MB).")
    records = []
    with working() as progress:
        from trompe.api import campaign
        from trompe.detectors.load import load_detector
        from trompe.report.attacks import write_attack_page
        from trompe.values.request import Request

        detector = load_detector(DETECTOR, device=device)
        original = _saved_sample(out)
        for stem, planner in _ACTS.items():
            tell(f"Attacking with the {planner} planner.")
            prepared = campaign(detector, planner=planner, steps=_STEPS)
            (result,) = prepared.run(
                [prepared.prepare(original, Request(TARGET, "cup"))], progress.on_step
            )
            records.append({"output": str(result.save(out, stem)), **result.to_dict()})
        page = write_attack_page(out, intro=_INTRO)
    for record in records:
        show_json(record) if json else show_verdicts(record)
    (tell if json else show)(f"Report: {page}")


def _saved_sample(folder: Path) -> Path:
    from trompe.values.images import coffee, pixel_digest, save_image

    image = coffee()
    path = folder / f"coffee-{pixel_digest(image)[:6]}.png"  # a name that no file of the user's has
    save_image(path, image)
    return path
