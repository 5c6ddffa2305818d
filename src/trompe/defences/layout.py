"""The layout check: the reported objects should lie as they do in some real image.

GLOW's text, as far as we have it, names layout measures without defining them. These are our own.
"""

from collections.abc import Iterable

import numpy as np

from trompe.context import Context
from trompe.context.layouts import Layouts
from trompe.defences.finding import Finding
from trompe.plugins.traits import declares
from trompe.values.boxes import Ints, count_matches, iou, to_corners
from trompe.values.labels import Labels
from trompe.values.scene import Scene

LAYOUT_IOU = 0.5
PASSING_RECALL = 0.5


@declares(needs_layouts=True, needs_size=True)
def check_layout(scene: Scene, context: Context) -> Finding:
    """The score is 1 − layout recall. The attacker must not have planned from these layouts."""
    layouts = context.require_layouts("the layout check")
    if not scene.objects:
        return Finding(False, 0.0, "there are no objects, so there is no layout to be odd")
    matched, layout = _best_layout(scene, layouts)
    recall, total = matched / len(scene.objects), len(scene.objects)
    if layout is None:
        reason = f"no image of {context.name} has any of these objects where it is"
    else:
        name = layouts.image_names[layout]
        reason = (
            f"the closest image of {context.name}, {name}, matches {matched} of {total} objects"
        )
    if recall > PASSING_RECALL:
        return Finding(False, 1 - recall, reason)
    placement = context.placement
    fits = [
        placement.log_density(label, centre)[0] - placement.floor(label)
        for label, centre in zip(scene.labels, scene.centres, strict=True)
    ]
    return Finding(True, 1 - recall, f"{reason}, and over half must match", int(np.argmin(fits)))


def layout_recall(scene: Scene, context: Context) -> float:
    """The best share of the objects that one layout matches one to one; 1 for an empty scene."""
    layouts = context.require_layouts("layout recall")
    return _best_layout(scene, layouts)[0] / len(scene.objects) if scene.objects else 1.0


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


def _best_layout(scene: Scene, layouts: Layouts) -> tuple[int, int | None]:
    """The most objects that one layout matches, and a layout that does."""
    label_ids, corners = np.array(layouts.labels.positions(scene.labels)), to_corners(scene.centres)
    bounds = _upper_bounds(scene, label_ids, layouts)
    best, best_layout = 0, None
    hopeful = np.flatnonzero(bounds)
    for layout in hopeful[np.argsort(-bounds[hopeful], kind="stable")]:
        if bounds[layout] <= best:
            break
        boxes = np.arange(layouts.starts[layout], layouts.starts[layout + 1])
        close = iou(corners, to_corners(layouts.centres(boxes))) > LAYOUT_IOU
        matched = count_matches(close & (label_ids[:, None] == layouts.label_ids[boxes]))
        if matched > best:
            best, best_layout = matched, int(layout)
    return best, best_layout


def _upper_bounds(scene: Scene, label_ids: Ints, layouts: Layouts) -> Ints:
    """For each layout: the objects that it has a box for, or those boxes if they are fewer."""
    objects_met = np.zeros(len(layouts), dtype=np.int64)
    boxes_met = np.zeros(len(layouts.label_ids), dtype=bool)
    for label_id in np.unique(label_ids):
        boxes = layouts.with_label(layouts.labels[label_id])
        x, y = np.ascontiguousarray(layouts.centres(boxes)[:, :2].T)
        for centre in scene.centres[label_ids == label_id]:
            # At an IoU over a half, each box holds the other's centre.
            near = boxes[
                (abs(x - centre[0]) <= centre[2] / 2) & (abs(y - centre[1]) <= centre[3] / 2)
            ]
            overlaps = iou(to_corners(centre[None]), to_corners(layouts.centres(near)))[0]
            met = near[overlaps > LAYOUT_IOU]
            objects_met[layouts.owners[met]] += 1  # once a layout, however often it is listed
            boxes_met[met] = True
    return np.minimum(objects_met, np.bincount(layouts.owners[boxes_met], minlength=len(layouts)))
