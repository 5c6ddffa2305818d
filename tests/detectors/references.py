"""Each repository's own inference, written plainly and without Trompe's detectors.

A reference maps an RGB image to (boxes, labels, scores).
"""

from functools import cache

import cv2
import numpy as np

from trompe.values.labels import COCO_LABELS


def gaps(scene, expected):
    """For each expected object, how far our nearest of its label is, in pixels and in score."""
    box_gaps, score_gaps = [], []
    limits = [scene.width, scene.height] * 2
    for box, label, score in zip(*expected, strict=True):
        pairs = [
            (np.abs(np.clip(box, 0, limits) - found.box).max(), abs(found.score - score))
            for found in scene.objects
            if found.label == label
        ]
        box_gap, score_gap = min(pairs, key=sum, default=(np.inf, 1.0))
        box_gaps.append(float(box_gap))
        score_gaps.append(float(score_gap))
    return box_gaps, score_gaps


def yolox(path, image, agnostic=False):
    """Megvii's `preproc` and `postprocess`. Its ONNX demo differs only in being agnostic."""
    ratio = 416 / max(image.shape[:2])
    height, width = (int(side * ratio) for side in image.shape[:2])
    canvas = np.full((416, 416, 3), 114, np.uint8)
    canvas[:height, :width] = cv2.resize(image[..., ::-1], (width, height))
    (rows,) = _run(path, canvas)
    cells = np.array([(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(416 // s, 416 // s)])
    centres = (rows[:, :2] + cells[:, :2]) * cells[:, 2:]
    sizes = np.exp(rows[:, 2:4]) * cells[:, 2:]
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]) / ratio
    return _suppressed(boxes, _best_only(rows[:, 4:5] * rows[:, 5:]), 0.3, 0.45, agnostic)


def yolov5(path, image):
    """`letterbox`, `non_max_suppression` and `scale_boxes`, as detect.py calls them."""
    ratio = 640 / max(image.shape[:2])
    height, width = (round(side * ratio) for side in image.shape[:2])
    top, left = round((640 - height) / 2 - 0.1), round((640 - width) / 2 - 0.1)
    canvas = np.full((640, 640, 3), 114, np.uint8)
    canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    rows = _run(path, canvas.astype(np.float32) / 255)[0]
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    # It subtracts half of the spare room, where we subtract the whole pixels that were added.
    spare = [640 - side * ratio for side in image.shape[1::-1]]
    boxes = (boxes - np.array(spare * 2) / 2) / ratio
    return _suppressed(boxes, _best_only(rows[:, 4:5] * rows[:, 5:]), 0.3, 0.45)


def nanodet(path, image):
    """The C++ demos' `resize_uniform`, then the head's `get_bboxes`."""
    height, width = (416 * side // max(image.shape[:2]) for side in image.shape[:2])
    top, left = (416 - height) // 2, (416 - width) // 2
    canvas = np.zeros((416, 416, 3), np.float32)
    canvas[top : top + height, left : left + width] = cv2.resize(image[..., ::-1], (width, height))
    outputs = _run(path, (canvas - [103.53, 116.28, 123.675]) / [57.375, 57.12, 58.395])
    boxes = []
    for stride, bins in zip((8, 16, 32), outputs[3:], strict=True):
        weights = np.exp(bins.reshape(-1, 4, 8))
        distances = weights @ np.arange(8) / weights.sum(2) * stride
        centres = (np.array([*np.ndindex(416 // stride, 416 // stride)])[:, ::-1] + 0.5) * stride
        boxes.append(np.hstack([centres - distances[:, :2], centres + distances[:, 2:]]))
    stretch = [image.shape[1] / width, image.shape[0] / height] * 2
    in_image = (np.vstack(boxes).clip(0, 416) - [left, top] * 2) * stretch
    return _suppressed(in_image, np.vstack(outputs[:3]), 0.35, 0.6)


def transformers(model, processor, image, threshold):
    """The lines of the model cards."""
    import PIL.Image
    import torch

    with torch.no_grad():
        outputs = model(**processor(images=PIL.Image.fromarray(image), return_tensors="pt"))
    (found,) = processor.post_process_object_detection(
        outputs, threshold=threshold, target_sizes=[image.shape[:2]]
    )
    labels = np.array([model.config.id2label[index] for index in found["labels"].tolist()], str)
    used = labels != "N/A"
    return found["boxes"].numpy()[used], labels[used], found["scores"].numpy()[used]


@cache
def _session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _run(path, canvas):
    (feed,) = _session(path).get_inputs()
    pixels = canvas.transpose(2, 0, 1)[None].astype(np.float16 if "16" in feed.type else np.float32)
    return [one[0].astype(np.float64) for one in _session(path).run(None, {feed.name: pixels})]


def _best_only(scores):
    return np.where(np.arange(scores.shape[1]) == scores.argmax(1)[:, None], scores, 0)


def _suppressed(boxes, scores, threshold, most_overlap, agnostic=False):
    kept = []
    for row, column in sorted(np.argwhere(scores > threshold), key=lambda at: -scores[tuple(at)]):
        rivals = [box for box, label, _ in kept if agnostic or label == COCO_LABELS[column]]
        if all(_overlap(boxes[row], rival) <= most_overlap for rival in rivals):
            kept.append((boxes[row], COCO_LABELS[column], scores[row, column]))
    return [[item[part] for item in kept] for part in range(3)]


def _overlap(a, b):
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)
