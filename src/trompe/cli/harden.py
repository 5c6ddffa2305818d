import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from trompe.cli import options
from trompe.cli.output import show, show_json, working


def harden(
    images: Annotated[Path, Argument(help="A folder of photographs, or a dataset.")],
    detector: options.Detector,
    out: Annotated[Path, Option(metavar="FILE", help="The new model, in the old one's format.")],
    eps: Annotated[str, Option(metavar="N", help="The most grey levels to train against.")] = "2",
    minutes: Annotated[
        float | None, Option(help="How long it may take in all; 30 by default.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="Train for this many steps instead.")] = None,
    max_clean_drop: Annotated[
        str, Option(metavar="SHARE", help="The share of its clean AP50 that it may lose.")
    ] = "0.1",
    seed: options.Seed = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Train your detector to be harder to fool. Exits 1 if it finds nothing better."""
    started, drop = time.monotonic(), options.share(max_clean_drop)
    with working() as progress:
        from trompe import workflows
        from trompe.report.hardening import comparison, findings

        settings = options.named(locals(), "eps minutes steps seed device progress started")
        summary = workflows.harden(images, detector, out, max_clean_drop=drop, **settings)
    if json:
        show_json(summary)
    else:
        show("\n".join(findings(summary)))
        if summary["out"]:
            show(f"{comparison(summary).text()}\nReport: {out}.html")
    raise typer.Exit(int(not summary["out"]))
