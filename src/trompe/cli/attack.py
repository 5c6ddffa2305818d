from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from trompe.cli import options
from trompe.cli.output import show, show_json, tell, working
from trompe.errors import TrompeError

if TYPE_CHECKING:
    from trompe.values.request import ImageRequest


def attack(
    surrogates: options.Surrogates,
    out: options.OutFolder,
    inputs: Annotated[list[Path] | None, typer.Argument(help="Images, or folders of them.")] = None,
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
    context: options.Context = "coco",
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
    json: options.Json = False,
) -> None:
    """Attack images, and write each result and a report."""
    jobs = _jobs(inputs, requests, (target, chosen, count, hide))
    from trompe.report.page import require_replaceable

    require_replaceable(out / "report.html")
    with working() as progress:
        from trompe.api import campaign
        from trompe.loops.many import Tally, attack_many
        from trompe.report.attacks import strength, summary, write_attack_page

        prepared = campaign(
            surrogates,
            victims or (),
            planner=planner,
            perturber=perturber,
            eps=eps,
            steps=steps,
            context=context,
            eta=eta,
            seed=seed,
            pspm=pspm,
            any_pspm=any_pspm,
            retries=retries,
            defences=defences or (),
            defender_context=defender_context,
            calibration=calibration,
            second=second,
            evade=evade,
            device=device,
            effort=effort,
            loss=loss,
            mim=mim or None,
            dim=dim or None,
            **options.planner_options(literal, criterion),
        )
        records, skipped, failed = tally = Tally([], [], [])
        try:
            attack_many(prepared, jobs, out, tally, progress)
        finally:  # also after Ctrl-C
            if any(tally):
                page = write_attack_page(out, [*skipped, *failed])
    for record in records:
        show_json(record) if json else show_verdicts(record)
    say = tell if json else show
    if len(jobs) > 1:
        say(
            f"\n{len(records)} of {len(jobs)} attacked; "
            f"{len(skipped)} had nothing to attack, and {len(failed)} failed."
        )
        for victim, method, fooled, hit, followed, _ in summary(records).rows:
            say(f"{victim} ({method}): fooled {fooled}, hit {hit}, plan followed {followed}")
        say(strength(records))
    for note in dict.fromkeys(note for record in records for note in record["notes"]):
        tell(note)
    say(f"Report: {page}")
    if failed or not records:
        raise typer.Exit(2)


def _jobs(
    inputs: list[Path] | None, requests: Path | None, asked: tuple[Any, ...]
) -> list["ImageRequest"]:
    from trompe.storage.files import require_file
    from trompe.values.images import list_images
    from trompe.values.request import ImageRequest, Request, read_requests

    if requests is not None:
        if inputs or any(part is not None for part in asked):
            raise TrompeError(
                "--requests replaces the images, --target, --object, --count and --hide"
            )
        return read_requests(requests)
    if not inputs:
        raise TrompeError("name images or a folder to attack, or give --requests FILE")
    paths = list_images(inputs)
    if len(paths) == 1:
        require_file(paths[0])
    return [ImageRequest(path, Request(*asked), {}) for path in paths]


def show_verdicts(record: dict[str, Any]) -> None:
    from trompe.values.plan import Plan
    from trompe.verdict import outcome_of

    queries = f", {record['queries']} queries" if record["queries"] else ""
    effort = f"ε = {record['eps']}, {record['steps']} steps, {record['seconds']:.1f} s{queries}"
    show(f"{record['output']}: {Plan.from_dict(record['plan']).request} ({effort})")
    for verdict in record["verdicts"]:
        show(f"  {outcome_of(verdict)}: {verdict['detector']}: {verdict['reason']}")
        for name, finding in verdict["defences"].items():
            show(f"  {name} {'flags' if finding['flagged'] else 'passes'} it: {finding['reason']}")
