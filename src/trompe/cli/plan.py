from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trompe.cli import options
from trompe.cli.output import show, show_json, tell, working
from trompe.errors import Unattackable

if TYPE_CHECKING:
    from trompe.values.plan import Plan


def plan(
    source: Annotated[Path, typer.Argument(help="An image, a scene file or a COCO results file.")],
    detector: options.MaybeDetector = None,
    target: options.Target = None,
    chosen: options.Object = None,
    count: options.Count = None,
    hide: options.Hide = None,
    planner: options.Planner = None,
    literal: options.Literal = False,
    criterion: options.Criterion = None,
    pspm: options.Pspm = None,
    context: options.Context = "coco",
    eta: options.Eta = 0,
    seed: options.Seed = 0,
    annotations: options.Annotations = None,
    threshold: options.Threshold = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Plan a believable scene, without touching a pixel."""
    from trompe.cli.inputs import SceneReader, require_fit
    from trompe.context import load_context, load_pspm
    from trompe.context.fitting import within
    from trompe.engine.case import plan_scene
    from trompe.planners import load_planner
    from trompe.values.images import pixel_digest
    from trompe.values.request import Request
    from trompe.values.selectors import narrowed

    request, known = Request(target, chosen, count, hide), load_context(context).at(eta)
    settings = options.named(locals(), "planner criterion seed")
    settings |= {"literal": literal or None, "pspm": pspm and load_pspm(pspm)}
    reader = SceneReader(detector, device, annotations, threshold)
    plans = []
    with working():
        by_place = request.kind in ("R2", "R3") or load_planner(planner).traits.needs_size
        scenes = reader.read(source, needs_size=by_place)
        if reader.detector:
            known = within(known, reader.detector.labels).fitted_to(reader.detector.labels)
        for seen in scenes:
            picture = None if seen.image is None else pixel_digest(seen.image)
            require_fit(seen, known)
            try:
                asked = narrowed(seen.scene, request, known.labels)
                made = plan_scene(*asked, context=known, picture=picture, **settings)
            except Unattackable as error:
                if len(scenes) == 1:
                    raise
                tell(f"{seen.name}: {error}")
            else:
                plans.append((seen.name, made))
    if not plans:
        raise Unattackable(f"no scene of {source} allows the request")
    for note in known.notes:
        tell(note)
    for name, made in plans:
        if json:
            show_json({"input": name, **made.to_dict()})
        else:
            _show(name, made)


def _show(name: str, made: "Plan") -> None:
    show(f"{name}: {made.request}")
    for index, item in enumerate(made.objects):
        change = f"→ {item.label or 'hidden'}" if item.changes else "stays"
        show(f"{index:>3}  {item.role:<7} {item.was or 'a new box':<16} {change}")
    show(f"The plan {'passes' if made.measures['consistent'] else 'fails'} the clique check.")
    for note in made.notes:
        show(note)
