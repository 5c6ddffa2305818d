from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trompe.cli import options
from trompe.cli.output import show, show_json, working
from trompe.errors import TrompeError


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
    from trompe import workflows
    from trompe.audits.summary import read_summary
    from trompe.cli.study import show_results
    from trompe.report.attacks import write_attack_page
    from trompe.report.audit import write_audit_report

    first = folders[0]
    if len(folders) > 1 or out or (first / "study.json").exists():
        with working() as progress:
            results = workflows.report_study(folders, out, progress)
        show_results(results, json)
        return
    if not first.is_dir():
        raise TrompeError(f"no such folder: {first}")
    page = (
        write_audit_report(first, read_summary(first))
        if (first / "audit.json").exists()
        else write_attack_page(first)
    )
    show_json({"report": str(page)}) if json else show(f"Report: {page}")
