"""A case: one scene, and one request with nothing left to chance. None of this needs a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from numpy.random import Generator

from trompe.context import Context, Pspm, load_context, load_pspm
from trompe.defences.finding import Finding
from trompe.defences.load import load_defence
from trompe.errors import TrompeError, Unattackable
from trompe.planners import load_planner, make_plan
from trompe.planners.resolve import resolve_request
from trompe.plugins.loading import Plugin, PluginLike
from trompe.storage.digests import digest, generator
from trompe.storage.files import PathLike
from trompe.values.labels import label_key
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.scene import Object, Scene
from trompe.values.selectors import narrowed


@dataclass(frozen=True)
class Case:
    """`picture` is the digest of the image's pixels, and `scene` what the first surrogate sees."""

    picture: str
    scene: Scene
    request: Request

    @classmethod
    def draw(
        cls,
        picture: str,
        scene: Scene,
        request: Request,
        context: Context,
        annotated: Iterable[str] = (),
        seed: int = 0,
        turn: int = 0,
    ) -> "Case":
        """`turn` tells further draws on the same picture apart. `scene` may have further labels."""
        scene, request = narrowed(scene, request, context.labels)
        rng = generator(seed, picture, "case", turn)
        try:
            return cls(picture, scene, resolve_request(scene, request, context, rng, annotated))
        except TrompeError as error:
            check_request(request, context)
            raise Unattackable(str(error)) from None

    @property
    def identity(self) -> str:
        # Whole pixels, so that the last digits of a detector's boxes do not change the draws.
        chosen = self.request.object
        place = [round(value) for value in chosen] if isinstance(chosen, tuple) else chosen
        targets = [label_key(target) for target in self.request.targets]
        return digest(
            self.picture, self.request.kind, targets, place, label_key(str(self.request.hide))
        )

    def generator(self, seed: int, purpose: str) -> Generator:
        return generator(seed, self.identity, purpose)


def check_request(request: Request, context: Context) -> None:
    """Raise what is wrong with the request whatever the image, such as an unknown label."""
    hides_one = request.hide is not None and str(request.hide) in context.labels
    label = str(request.hide) if hides_one else context.labels[0]
    scene = Scene(1, 1, (Object(label, (0, 0, 1, 1)),))
    anywhere = replace(request, object=None if request.object is None else 0)
    resolve_request(scene, anywhere, context, generator(0))


def check_planner(planner: Plugin, context: Context, pspm: Pspm | None) -> None:
    """Raise now, and not at each image, what one of our planners lacks."""
    if pspm is not None:
        if not planner.accepts("pspm"):
            raise TrompeError(f"the planner {planner.name} uses no PSPM; try zqa-pspm or joint")
        pspm.table(context.labels, ())
    if not planner.source_hash:
        scene = Scene(1, 1, (Object(context.labels[0], (0, 0, 1, 1)),))
        target = context.labels[int(context.box_counts.argmax())]
        make_plan(scene, Request(target, 0), context, planner, generator(0), pspm)


def plan_scene(
    scene: Scene,
    request: Request | str,
    *,
    planner: PluginLike | None = None,
    context: PathLike | Context = "coco",
    seed: int = 0,
    pspm: PathLike | Pspm | None = None,
    picture: str | None = None,
    **options: Any,
) -> Plan:
    """`options` are the planner's. With `picture`, an image's digest, it is `attack`'s own plan."""
    known, table = load_context(context), None if pspm is None else load_pspm(pspm)
    chosen = load_planner(planner, **options)
    check_planner(chosen, known, table)
    asked = Request(request) if isinstance(request, str) else request
    known.labels.positions(scene.labels)
    identity = picture or digest(scene.boxes.round().tolist())
    case = Case.draw(identity, scene, asked, known, seed=seed)
    return make_plan(scene, case.request, known, chosen, case.generator(seed, "plan"), table)


def check_scene(
    scene: Scene,
    *,
    defence: PluginLike = "clique",
    context: PathLike | Context = "coco",
) -> Finding:
    """For a defence that looks at labels and boxes alone."""
    known = load_context(context)
    known.labels.positions(scene.labels)
    return load_defence(defence, context=known)(scene)
