"""The `trompe` command: parsing and printing. Each command imports what it needs when it runs."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Sequence

import typer

from trompe import __version__
from trompe.cli import (
    attack,
    audit,
    check,
    context,
    demo,
    detect,
    harden,
    plan,
    pspm,
    study,
)
from trompe.cli.options import with_bare_hide
from trompe.cli.output import complain
from trompe.errors import TrompeError, one_line

_NEW_OBJECTS = 50_000  # between collections: importing torch makes a million, and no garbage

app = typer.Typer(
    help="Find out whether an object detector, and the context check guarding it, can be fooled.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    demo.demo,
    detect.detect,
    plan.plan,
    attack.attack,
    check.check,
    check.calibrate,
    detect.doctor,
    audit.audit,
    harden.harden,
    audit.compare,
    study.study,
    study.report,
):
    app.command()(_command)
app.add_typer(context.app, name="context")
app.add_typer(pspm.app, name="pspm")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"trompe {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True),
) -> None:
    pass


def run(arguments: Sequence[str]) -> int:
    """The exit code: 0 when the work was done, 1 when something is flagged, 2 for bad input."""
    try:
        app(with_bare_hide(list(arguments)), prog_name="trompe")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (TrompeError, OSError, MemoryError) as error:
        if os.environ.get("TROMPE_DEBUG"):
            raise
        complain(one_line(error))
        return 2
    return 0


def _keep_freed_memory() -> None:
    """By default glibc maps each step's activations afresh, which takes a quarter of its time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, (1 << 31) - 1)
        libc.mallopt(mmap_threshold, 128 << 20)


def main() -> None:
    _keep_freed_memory()
    gc.set_threshold(_NEW_OBJECTS)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = run(sys.argv[1:])
    gc.freeze()  # or the exit would first search all those objects for cycles
    sys.exit(code)
