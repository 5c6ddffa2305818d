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
    "fail": "Failed.",
    "too few cases": "Not passed: there are too few cases to tell.",
}


def audit(
    dataset: Annotated[
        Path, Argument(help="A COCO, VOC or YOLO dataset, or a folder of photographs.")
    ],
    detector: options.Detector,
    out: options.OutFolder,
    minutes: Annotated[
        float | None, Option(help="How long this run may take; 15 by default. Another adds to it.")
    ] = None,
    cases: Annotated[
        int | None, Option(min=1, help="Attack this many photographs, however long it takes.")
    ] = None,
    surrogates: Annotated[
        list[str] | None,
        Option(
            "--surrogate", metavar="D", help="Also attack through this detector; may be repeated."
        ),
    ] = None,
    second: options.Second = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    workers: options.Workers = 0,
    json: options.Json = False,
) -> None:
    """One page on who can fool your detector, on your own data."""
    started = time.monotonic()
    with working() as progress:
        from trompe import workflows
        from trompe.report import audit as page

        settings = options.named(
            locals(), "minutes cases second seed device workers progress started"
        )
        summary = workflows.audit(dataset, detector, out, surrogates=surrogates or (), **settings)
    if json:
        show_json(summary)
    else:
        abilities = (f"{who}: {what}" for who, what in page.abilities(summary))
        lines = *page.warnings(summary), page.clean_finding(summary), *abilities
        show("\n".join(filter(None, lines)))
        show(f"Report: {out / 'report.html'}\nNext: {page.next_command(summary)}")
    if failed := summary["failed"]:
        raise TrompeError(
            f"{len(failed)} of the photographs failed, and the rest are saved; run again to retry"
        )
    if len(summary["curve"]) < 2:
        raise TrompeError("no photograph's attacks finished; run it again with more minutes")


def compare(
    old: Path,
    new: Path,
    max_drop: Annotated[
        str, typer.Option(metavar="X", help="In recall: 0.05, or 5%, lets 60% fall to 55%.")
    ] = "0.05",
    min_gain: Annotated[
        str | None,
        Option(metavar="X", help="Pass only if recall under attack is shown to rise by over this."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Compare two audits. Exits 1 unless the new model is shown to be no worse."""
    import trompe

    comparison = trompe.compare(
        old, new, options.share(max_drop), options.share(min_gain) if min_gain else None
    )
    if json:
        show_json(comparison.to_dict())
    else:
        show("\n".join([*map(str, comparison.gates), _VERDICTS[comparison.decision]]))
    raise typer.Exit(int(not comparison.passed))
