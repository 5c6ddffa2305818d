import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from trompe.cli import options
from trompe.cli.output import show, show_json, working
from trompe.errors import TrompeError

_VERDICTS = {
    "pass": "Passed.",
    "fail": "Failed: the new model is worse.",
    "too few cases": "Not passed: there are too few cases to tell.",
}


def audit(
    dataset: Annotated[Path, Argument(help="A COCO, VOC or YOLO dataset, with its photographs.")],
    detector: options.Detector,
    out: options.OutFolder,
    minutes: Annotated[
        float, Option(help="How long this run may take. Another run adds to it.")
    ] = 15,
    surrogates: Annotated[
        list[str] | None,
        Option(
            "--surrogate", metavar="D", help="Also attack through this detector; may be repeated."
        ),
    ] = None,
    second: options.Second = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """One page on how easily your detector is fooled on your own data."""
    started = time.monotonic()
    with working() as progress:
        from trompe import workflows
        from trompe.report.audit import findings

        settings = options.named(locals(), "minutes second seed device progress started")
        summary = workflows.audit(dataset, detector, out, surrogates=surrogates or (), **settings)
    if json:
        show_json(summary)
    else:
        show("\n".join([*findings(summary), f"Report: {out / 'report.html'}"]))
    if not any(study["cases"] for study in summary["studies"].values()):
        raise TrompeError(f"no case finished in {minutes:g} minutes; run it again with more")
    if failed := sum(study["failed"] for study in summary["studies"].values()):
        raise TrompeError(
            f"{failed} of the cases failed, and the rest are saved; run again to retry"
        )


def compare(
    old: Path,
    new: Path,
    max_drop: Annotated[
        str, typer.Option(metavar="X", help="In recall: 0.05, or 5%, lets 60% fall to 55%.")
    ] = "0.05",
    json: options.Json = False,
) -> None:
    """Compare two audits. Exits 1 unless the new model is shown to be no worse."""
    import trompe

    comparison = trompe.compare(old, new, options.share(max_drop))
    if json:
        show_json(comparison.to_dict())
    else:
        show("\n".join([*map(str, comparison.gates), _VERDICTS[comparison.decision]]))
    raise typer.Exit(int(not comparison.passed))
