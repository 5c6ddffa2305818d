from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from trompe.cli import options
from trompe.cli.output import show, show_json, tell, working
from trompe.errors import TrompeError

if TYPE_CHECKING:
    from trompe.studies.results import Results


def study(
    path: Annotated[Path, Argument(metavar="STUDY.toml")],
    out: options.OutFolder,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Do one of N parts; trompe report merges them.")
    ] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS|local", help="Run on Dask distributed.")
    ] = None,
    workers: Annotated[int | None, Option(min=1, help="Processes; by default one a core.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the study and estimate its time.")
    ] = False,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Run an experiment that a TOML file describes. Running it again resumes."""
    if workers and (cluster or "local").lower() != "local":
        raise TrompeError("--workers is for this machine; a cluster has its own")
    with working() as progress:
        from trompe import workflows

        if dry_run:
            estimate = workflows.check_study(path, out, shard, device, progress)
        else:
            workers = workers or (None if cluster else 0)
            settings = options.named(locals(), "shard cluster workers device progress")
            results = workflows.study(path, out, **settings)
    if dry_run:
        show_json(estimate._asdict()) if json else show(estimate)
        return
    show_results(results, json)
    if failures := results.failures:
        count = len({row["case"] for row in failures})
        raise TrompeError(
            f"{count} of {len(results.cases)} cases failed, and the rest are saved; "
            f"mend this and run again: {failures[0]['error']}"
        )


def show_results(results: "Results", json: bool) -> None:
    from trompe.report import rates
    from trompe.report.rates import summary
    from trompe.report.sentences import notes
    from trompe.report.study import shortened

    for note in notes(results):
        tell(note)
    page = results.folder.path / "report.html"
    if json:
        table = summary(results.rows)
        cells = [dict(zip(table.header, row, strict=True)) for row in table.rows]
        show_json({"report": str(page), "missing_shards": results.missing_shards, "summary": cells})
    else:
        short = shortened(results)
        tables = rates.unnoticed(short.rows, short.clean), rates.fooling_rates(short.rows)
        show("\n\n".join(table.text() for table in tables if table.rows))
        show(f"Report: {page}")


def report(
    folders: Annotated[
        list[Path],
        Argument(metavar="DIR...", help="A study or its shards, an audit, or results of attack."),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to merge shards. By default the first folder."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Write a report again from stored results, merging a study's shards."""
    first = folders[0]
    if len(folders) > 1 or out or (first / "study.json").exists():
        from trompe import workflows

        with working() as progress:
            results = workflows.report_study(folders, out, progress)
        show_results(results, json)
        return
    if not first.is_dir():
        raise TrompeError(f"no such folder: {first}")
    if _is_audit(first):
        from trompe.report.audit import write_audit_report
        from trompe.studies.audit.protocol import read_summary

        page = write_audit_report(first, read_summary(first))
    else:
        from trompe.report.attacks import write_attack_page

        page = write_attack_page(first)
    show_json({"report": str(page)}) if json else show(f"Report: {page}")


def _is_audit(folder: Path) -> bool:
    """An attack on a photograph of that name leaves a summary.json too, beside its image."""
    return (folder / "summary.json").exists() and not (folder / "summary.png").exists()
