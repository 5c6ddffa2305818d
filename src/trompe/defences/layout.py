"""The layout check: the reported objects should lie as they do in some real image.

GLOW's text, as far as we have it, names layout measures without defining them. These are our own.
"""

from collections.abc import Iterable

import numpy as np

from trompe.context import Context
from trompe.context.layouts import FLAGGED_SHARE, Layouts
from trompe.defences.finding import Finding
from trompe.plugins.traits import declares
from trompe.values.boxes import Floats, Ints, to_corners
from trompe.values.labels import Labels
from trompe.values.scene import Scene


@declares(revision=2, needs_layouts=True, needs_size=True)
def check_layout(scene: Scene, context: Context) -> Finding:
    """The score is the share of held-out layouts of as many objects that are matched better.

    The attacker must not have planned from these layouts.
    """
    layouts = context.require_layouts("the layout check")
    if not scene.objects:
        return Finding(False, 0.0, "there are no objects, so there is no layout to be odd")
    closest, total = layouts.closest(*_as_layout(scene, layouts)), len(scene.objects)
    share = layouts.share_as_far(closest.overlap, total)
    if closest.layout is None:
        reason = f"no image of {context.name} has any of these objects where it is"
    else:
        reason = (
            f"the closest image of {context.name}, {layouts.image_names[closest.layout]}, matches "
            f"{closest.matched} of {total} objects, at an IoU of "
            f"{closest.overlap / closest.matched:.2f}"
        )
    reason += f"; {1 - share:.0%} of real layouts of that size are matched better"
    if share > FLAGGED_SHARE:
        return Finding(False, 1 - share, reason)
    placement = context.placement
    fits = [
        placement.log_density(label, centre)[0] - placement.floor(label)
        for label, centre in zip(scene.labels, scene.centres, strict=True)
    ]
    return Finding(True, 1 - share, reason, int(np.argmin(fits)))


def layout_recall(scene: Scene, context: Context) -> float:
    """The best share of the objects that one layout matches one to one; 1 for an empty scene."""
    layouts = context.require_layouts("layout recall")
    if not scene.objects:
        return 1.0
    return layouts.most_matched(*_as_layout(scene, layouts)) / len(scene.objects)


def placement_score(scene: Scene, targets: str | Iterable[str], context: Context) -> float | None:
    """The mean w_target over the reported boxes of the targets; None if there are none."""
    wanted = Labels(
        map(context.labels.spelling, [targets] if isinstance(targets, str) else targets)
    )
    densities = [
        context.placement.density(label, centre)[0]
        for label, centre in zip(scene.labels, scene.centres, strict=True)
        if label in wanted
    ]
    return float(np.mean(densities)) if densities else None


def _as_layout(scene: Scene, layouts: Layouts) -> tuple[Ints, Floats]:
    return np.array(layouts.labels.positions(scene.labels)), to_corners(scene.centres)
