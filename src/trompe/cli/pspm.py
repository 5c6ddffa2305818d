from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from trompe.cli import options
from trompe.cli.output import show, show_json, tell, working

if TYPE_CHECKING:
    from trompe.context import Pspm

app = typer.Typer(help="Measure how easily each label turns into each other.", no_args_is_help=True)


@app.command()
def build(
    images: Annotated[
        list[Path], Argument(help="Photographs apart from those that will be studied.")
    ],
    surrogates: options.Surrogates,
    eps: Annotated[str, Option(metavar="N", help="Best where about half of attacks succeed.")],
    out: options.OutFile,
    perturber: Annotated[
        str, Option(metavar="P", help="whitebox, pgd, tog, transfer or python:...")
    ] = "whitebox",
    steps: options.Steps = None,
    attacks: Annotated[
        int | None, Option(min=1, help="By default three a label, and at least 60.")
    ] = None,
    context: options.Context = "coco",
    seed: options.Seed = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Measure a PSPM, and draw it in FILE.html. Running it again resumes."""
    page = out.with_name(f"{out.name}.html")
    with working() as progress:
        from trompe.pspm.measure import build_pspm
        from trompe.report.page import require_replaceable

        require_replaceable(page)
        settings = options.named(locals(), "perturber steps attacks context seed device progress")
        pspm = build_pspm(images, surrogates, eps, out, **settings)
    _describe(pspm, page, json)


@app.command("show")
def show_pspm(
    pspm: Path,
    out: Annotated[Path | None, Option(metavar="FILE", help="The page with the heat map.")] = None,
    json: options.Json = False,
) -> None:
    """Describe a PSPM, and draw it."""
    from trompe.context import load_pspm

    _describe(load_pspm(pspm), out or (None if json else pspm.with_name(f"{pspm.name}.html")), json)


def _describe(pspm: "Pspm", page: Path | None, json: bool) -> None:
    from trompe.report.knowledge import write_pspm_page

    if json:
        tables = {
            name: getattr(pspm, name).tolist()
            for name in ("chances", "uncertainty", "trials", "successes")
        }
        show_json({"labels": list(pspm.labels), "measured_for": dict(pspm.measured_for), **tables})
    else:
        show(
            f"{len(pspm.labels)} labels; {pspm.successes.sum()} of {pspm.trials.sum()} objects "
            f"were turned at ε = {pspm.measured_for['eps']}."
        )
    if page:
        tell(f"Heat map: {write_pspm_page(pspm, page)}")
