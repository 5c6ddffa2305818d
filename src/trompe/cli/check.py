import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trompe.cli import options
from trompe.cli.output import complain, show, show_json, tell, working
from trompe.errors import TrompeError

if TYPE_CHECKING:
    from trompe.defences.finding import Finding
    from trompe.values.scene import Scene


def check(
    inputs: Annotated[
        list[Path], typer.Argument(help="Images, scene files, COCO results files or folders.")
    ],
    detector: options.MaybeDetector = None,
    defence: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="clique (default), layout, guard or python:..."),
    ] = None,
    context: options.Context = "coco",
    eta: options.Eta = 0,
    calibration: options.Calibration = None,
    second: options.Second = None,
    annotations: options.Annotations = None,
    threshold: options.Threshold = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Run a defence. Exits 1 if it flags anything."""
    from trompe.cli.inputs import SceneReader, expanded, require_fit
    from trompe.context import load_context
    from trompe.defences.load import load_defence

    paths = expanded(inputs, with_images=detector is not None)
    reader = SceneReader(detector, device, annotations, threshold)
    flagged = failed = False
    stdout = sys.stdout
    with working() as progress:
        known = load_context(context).at(eta)
        guard = load_defence(
            defence,
            reader.detector,
            context=known,
            calibration=calibration,
            second=second,
            device=device,
        )
        for note in guard.context.notes if guard.context else ():
            tell(note)
        progress.start("checking", len(paths))
        for path in paths:
            try:
                for seen in reader.read(path, needs_size=guard.plugin.traits.needs_size):
                    if guard.context:
                        require_fit(seen, guard.context)
                    found = guard(seen.scene, seen.image)
                    flagged |= found.flagged
                    with redirect_stdout(stdout):
                        _show(seen.name, seen.scene, found, json)
            except TrompeError as error:
                complain(error)
                failed = True
            progress.advance()
    raise typer.Exit(2 if failed else int(flagged))


def _show(name: str, scene: "Scene", found: "Finding", json: bool) -> None:
    if json:
        at = found.object
        blamed = None if at is None else {"index": at, **scene.objects[at].to_dict()}
        show_json({"input": name, **vars(found), "object": blamed})
    else:
        decision = "FLAGGED" if found.flagged else "passed"
        show(f"{name}: {decision}, score {found.score:.3g}: {found.reason}")
