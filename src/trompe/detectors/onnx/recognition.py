"""Telling from a file's outputs whether it is of the family that the user named."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trompe.detectors.onnx.families import FAMILIES, YOLO26, YOLOV8, Family
from trompe.detectors.onnx.heads import Size, WrongFamily
from trompe.detectors.onnx.session import Session
from trompe.errors import TrompeError


def class_count(
    session: Session, family: Family, outputs: Sequence[Tensor], canvas: Size
) -> int | None:
    """How many classes a raw head scores, or None for a file that picks its own detections."""
    if (task := session.metadata.get("task", "detect")) != "detect":
        raise TrompeError(f'{session.path} is a model for "{task}", not a detector')
    if session.metadata.get("head") == "RTDETRDecoder":
        raise TrompeError(f"{session.path} is an RT-DETR export; use python: for other heads")
    # Raw heads first: one with a single class has six columns too, as detections have.
    counts = {other.decode: _scored_classes(other, outputs, canvas) for other in FAMILIES}
    fitting = [other for other in FAMILIES if counts[other.decode]]
    if not fitting and _has_six_columns(outputs):
        # Nothing in such rows shows how the file is fed, so only the families that write them.
        fitting = [YOLO26, *(other for other in FAMILIES if not other.bgr)]
    elif not fitting and _has_boxes_and_labels(outputs):
        fitting = list(FAMILIES)
    if session.from_ultralytics:
        fitting = [other for other in fitting if other.decode is YOLOV8.decode]
    if any(other.decode is family.decode for other in fitting):
        return counts[family.decode]
    shapes = ", ".join(str(list(output.shape)) for output in outputs)
    hint = f"try {fitting[0].name}:{session.path}" if fitting else "use python: for other heads"
    raise TrompeError(f"{session.path} is not a {family.name} export: it gives {shapes}; {hint}")


def detection_rows(outputs: Sequence[Tensor]) -> Tensor:
    """(x1, y1, x2, y2, score, class), from a file that picks its own detections."""
    if len(outputs) == 1:
        return outputs[0][0]
    return torch.cat([outputs[0][0], outputs[1][0, :, None]], 1)


def _scored_classes(family: Family, outputs: Sequence[Tensor], canvas: Size) -> int | None:
    try:
        found = family.decode(outputs, canvas)
    except WrongFamily:
        return None
    scores = [found.chances] if found.objectness is None else [found.chances, found.objectness]
    plausible = all(part.numel() and part.min() >= -1e-3 and part.max() <= 1.001 for part in scores)
    return found.chances.shape[2] if plausible else None


def _has_six_columns(outputs: Sequence[Tensor]) -> bool:
    if len(outputs) != 1 or outputs[0].shape[2:] != (6,):
        return False
    classes = outputs[0][..., 5]
    return torch.equal(classes, classes.round())


def _has_boxes_and_labels(outputs: Sequence[Tensor]) -> bool:
    """As MMDeploy writes them."""
    return len(outputs) == 2 and outputs[0].shape == (*outputs[1].shape, 5) and outputs[1].ndim == 2
