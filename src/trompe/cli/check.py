import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from trompe.cli import options
from trompe.cli.output import complain, show, show_json, tell, working
from trompe.errors import TrompeError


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
    from trompe.cli.inputs import SceneReader, expanded, within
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
                for seen in reader.read(path, needs_size=guard.name == "layout"):
                    scene = within(seen, guard.context) if guard.context else seen.scene
                    found = guard(scene, seen.image)
                    flagged |= found.flagged
                    blamed = (
                        None
                        if found.object is None
                        else {"index": found.object, **scene.objects[found.object].to_dict()}
                    )
                    with redirect_stdout(stdout):
                        if json:
                            show_json({"input": seen.name, **vars(found), "object": blamed})
                        else:
                            show(
                                f"{seen.name}: {'FLAGGED' if found.flagged else 'passed'}, score {found.score:.3g}: {found.reason}"
                            )
            except TrompeError as error:
                complain(error)
                failed = True
            progress.advance()
    raise typer.Exit(2 if failed else int(flagged))
