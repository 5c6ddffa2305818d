from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from trompe.cli import options
from trompe.cli.output import show, show_json, tell

app = typer.Typer(help="Build and look at what real scenes are like.", no_args_is_help=True)


@app.command()
def build(
    annotations: Annotated[
        Path, Argument(help="COCO JSON, a VOC folder, or a YOLO data.yaml or folder.")
    ],
    out: options.OutFile,
    split: Annotated[str | None, Option(help="By default the training split.")] = None,
    part: Annotated[
        str | None, Option(metavar="I/N", help="One of N disjoint parts of the images.")
    ] = None,
    vectors: Annotated[
        Path | None, Option(metavar="FILE", help="GloVe or word2vec text, for near, mid and far.")
    ] = None,
    layouts: Annotated[
        bool, Option(help="Keep every image's boxes, for glow and the layout check.")
    ] = True,
    scene_model: Annotated[
        bool, Option(help="Train a scene model, for joint and the scene check; minutes for COCO.")
    ] = True,
    seed: Annotated[int, Option(help="Of the scene model's training.")] = 0,
    json: options.Json = False,
) -> None:
    """Build a context from annotations."""
    from trompe.context import CONTEXT_FORMAT, build_context, save_context
    from trompe.datasets import load_dataset
    from trompe.values.parts import Part

    chosen = Part.parse(part)
    CONTEXT_FORMAT.check_writable(out)
    dataset = load_dataset(annotations, split)
    if dataset.split and not split:
        tell(f'Using the split "{dataset.split}".')
    context = build_context(
        dataset.part(chosen) if part else dataset,
        name=out.stem,
        layouts=layouts,
        vectors=vectors,
        scene_model=scene_model,
        seed=seed,
    )
    save_context(context, out)
    _describe(context.describe(), json)


@app.command("show")
def show_context(
    context: Annotated[str, Argument(help="coco, voc, or a file.")] = "coco",
    eta: options.Eta = 0,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The page to draw. By default context-NAME.html, unless --json.",
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Describe a context, and draw it."""
    from trompe.context import load_context

    known = load_context(context).at(eta)
    _describe(known.describe(), json)
    if out or not json:
        from trompe.report.knowledge import write_context_page

        page = write_context_page(known, out or Path(f"context-{Path(context).stem}.html"))
        tell(f"Heat map and placements: {page}")


def _describe(about: dict[str, Any], json: bool) -> None:
    if json:
        show_json(about)
        return
    show(
        f"{about['name']}: {about['images']:,} images, {about['boxes']:,} boxes, "
        f"{len(about['labels'])} labels, {about['layouts']:,} layouts, "
        f"{'a' if about['scene_model'] else 'no'} scene model"
    )
    show(f"{about['pairs_seen']:,} of {about['pairs']:,} pairs of labels were seen together.")
    if about["pairs_seen"] == about["pairs"]:
        show("Every pair occurs, so the clique check has next to nothing to catch.")
    for note in about["notes"]:
        show(note)
