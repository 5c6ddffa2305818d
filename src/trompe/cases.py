"""A case: one image, and one request with nothing left to chance."""

from collections.abc import Iterable
from dataclasses import dataclass

from numpy.random import Generator

from trompe.context import Context, Pspm
from trompe.errors import TrompeError, Unattackable
from trompe.planners import make_plan, resolve_request
from trompe.plugins.loading import Plugin
from trompe.storage.digests import digest, generator
from trompe.values.labels import label_key
from trompe.values.request import Request
from trompe.values.scene import Object, Scene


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
        seed: int,
        annotated: Iterable[str] = (),
        turn: int = 0,
    ) -> "Case":
        """`turn` tells further draws on the same picture apart."""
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
    anywhere = Request(
        request.target, None if request.object is None else 0, request.count, request.hide
    )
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
