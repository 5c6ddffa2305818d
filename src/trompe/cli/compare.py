from pathlib import Path
from typing import Annotated

import typer

from trompe.cli import options
from trompe.cli.output import show, show_json

_VERDICTS = {
    "pass": "Passed.",
    "fail": "Failed: the new model is worse.",
    "too few cases": "Not passed: there are too few cases to tell.",
}


def compare(
    old: Path,
    new: Path,
    max_drop: Annotated[
        str, typer.Option(metavar="X", help="In recall: 0.05, or 5%, lets 60% fall to 55%.")
    ] = "0.05",
    json: options.Json = False,
) -> None:
    """Compare two audits. Exits 1 unless the new model is shown to be no worse."""
    from trompe.audits.compare import compare_audits

    comparison = compare_audits(old, new, options.share(max_drop))
    if json:
        show_json(comparison.to_dict())
    else:
        show("\n".join([*map(str, comparison.gates), _VERDICTS[comparison.decision]]))
    raise typer.Exit(int(not comparison.passed))
