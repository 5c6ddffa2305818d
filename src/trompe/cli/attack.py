from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from trompe.cli import options
from trompe.cli.output import show, show_json, tell, working
from trompe.errors import TrompeError, Unattackable

if TYPE_CHECKING:
    from trompe.values.request import ImageRequest

_SETTINGS = """planner literal criterion pspm any_pspm retries perturber eps steps effort loss
    mim dim context defender_context eta evade calibration second queries seed device"""


def attack(
    out: options.OutFolder,
    inputs: Annotated[list[Path] | None, typer.Argument(help="Images, or folders of them.")] = None,
    surrogates: Annotated[
        list[str] | None,
        Option(
            "--surrogate",
            metavar="D",
            help="Gives the gradients; may be repeated. Without it, three are downloaded.",
        ),
    ] = None,
    victims: Annotated[
        list[str] | None,
        Option(
            "--victim",
            metavar="D",
            help="Is judged; may be repeated. By default the surrogates are.",
        ),
    ] = None,
    target: options.Target = None,
    chosen: options.Object = None,
    count: options.Count = None,
    hide: options.Hide = None,
    untargeted: options.Untargeted = False,
    requests: Annotated[
        Path | None,
        Option(metavar="FILE", help="JSON lines of image, target and object, in place of images."),
    ] = None,
    planner: options.Planner = None,
    literal: options.Literal = False,
    criterion: options.Criterion = None,
    pspm: options.Pspm = None,
    any_pspm: Annotated[
        bool, Option("--any-pspm", help="Use a PSPM that was measured for something else.")
    ] = False,
    retries: Annotated[int, Option(min=0, help="For few-query: attempts after the first.")] = 5,
    queries: Annotated[
        int, Option(min=0, metavar="N", help="How many images the victim may be shown.")
    ] = 0,
    perturber: Annotated[
        str | None,
        Option(
            metavar="P",
            help="whitebox, transfer (default for other victims), pgd, tog, noise or python:...",
        ),
    ] = None,
    eps: Annotated[
        str, Option(metavar="N|min", help="The most that a pixel may change, in grey levels.")
    ] = "10",
    steps: options.Steps = None,
    effort: Annotated[float | None, Option(help="For transfer: scales the time spent.")] = None,
    loss: Annotated[
        str | None, Option(help="For pgd and tog: candidates, or the detector's native one.")
    ] = None,
    mim: Annotated[bool, Option("--mim", help="For pgd and tog: add momentum.")] = False,
    dim: Annotated[
        bool, Option("--dim", help="For pgd and tog: resize and pad at random.")
    ] = False,
    context: Annotated[
        str | None, Option(metavar="C", help="coco (default), voc, none, or a file of your own.")
    ] = None,
    defender_context: Annotated[
        str | None, Option(metavar="C", help="The victim's context, if it is another.")
    ] = None,
    eta: options.Eta = 0,
    defences: Annotated[
        list[str] | None,
        Option("--defence", metavar="NAME", help="A further defence to ask; may be repeated."),
    ] = None,
    evade: Annotated[
        str | None, Option(metavar="NAME", help="A defence to optimise against, such as guard.")
    ] = None,
    calibration: options.Calibration = None,
    second: options.Second = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    workers: options.Workers = 0,
    json: options.Json = False,
) -> None:
    """Attack images, and write each result and a report."""
    settings = options.named(locals(), _SETTINGS)
    settings |= {flag: settings[flag] or None for flag in ("literal", "mim", "dim")}
    from trompe.report.attacks import strength, summary, write_attack_page
    from trompe.report.page import require_replaceable
    from trompe.storage.files import exclusive

    jobs = _jobs(inputs, requests, (target, chosen, count, hide, untargeted or None), out)
    require_replaceable(out / "report.html")
    records, problems, failed = [], [], 0
    with exclusive(out / ".lock", str(out)), working() as progress:
        from trompe.api import campaign

        prepared = campaign(surrogates or (), victims or (), defences=defences or (), **settings)
        progress.start("images", len(jobs))
        try:
            for path, result in prepared.save_all(jobs, out, progress, workers):
                if not isinstance(result, TrompeError):
                    records.append(result)
                elif len(jobs) == 1:
                    raise result
                else:
                    problems.append(
                        str(result) if str(path) in str(result) else f"{path}: {result}"
                    )
                    failed += not isinstance(result, Unattackable)
                    progress.say(f"skipped: {problems[-1]}")
                progress.advance()
        finally:  # also after Ctrl-C
            if records or problems:
                page = write_attack_page(out, problems)
    for record in records:
        show_json(record) if json else show_verdicts(record)
    say = tell if json else show
    if len(jobs) > 1:
        say(
            f"\n{len(records)} of {len(jobs)} attacked; "
            f"{len(problems) - failed} had nothing to attack, and {failed} failed."
        )
        table = summary(records)
        for victim, method, *cells, _ in table.rows:
            figures = zip(table.header[2:], cells, strict=False)
            say(f"{victim} ({method}): {', '.join(f'{name} {cell}' for name, cell in figures)}")
        say(strength(records))
    for note in dict.fromkeys(note for record in records for note in record["notes"]):
        tell(note)
    say(f"Report: {page}")
    if failed or not records:
        raise typer.Exit(2)


def _jobs(
    inputs: list[Path] | None, requests: Path | None, asked: tuple[Any, ...], out: Path
) -> list["ImageRequest"]:
    from trompe.engine.result import read_result
    from trompe.storage.files import require_file
    from trompe.values.images import list_images
    from trompe.values.request import ImageRequest, Request, read_requests

    if requests is not None:
        if inputs or any(part is not None for part in asked):
            raise TrompeError(
                "--requests replaces the images, --target, --object and the rest of a request"
            )
        return read_requests(requests)
    if not inputs:
        raise TrompeError("name images or a folder to attack, or give --requests FILE")
    # A folder that is also --out stands for its own images, and not for earlier results in it.
    results = {p.with_suffix(".png").resolve() for p in out.glob("*.json") if read_result(p)}
    paths = [p for p in list_images(inputs) if p in inputs or p.resolve() not in results]
    if not paths:
        raise TrompeError(f"{out} holds only earlier results; to attack them, use another --out")
    if len(paths) == 1:
        require_file(paths[0])
    return [ImageRequest(path, Request(*asked), {}) for path in paths]


def show_verdicts(record: dict[str, Any]) -> None:
    from trompe.engine.verdict import headline
    from trompe.values.plan import Plan

    queries = f", {record['queries']} queries" if record["queries"] else ""
    effort = f"ε = {record['eps']}, {record['steps']} steps, {record['seconds']:.1f} s{queries}"
    effort += f", PSNR {record['psnr']:.0f} dB" if record["psnr"] else ""
    show(f"{record['output']}: {Plan.from_dict(record['plan']).request} ({effort})")
    for verdict in record["verdicts"]:
        show(f"  {headline(verdict)}: {verdict['detector']}: {verdict['reason']}")
        for name, finding in verdict["defences"].items():
            if finding["reason"] not in verdict["reason"]:
                decision = "flags" if finding["flagged"] else "passes"
                show(f"  {name} {decision} it: {finding['reason']}")
