"""Make a dataset of small parts on a tray, and train a YOLO detector on it from nothing.

    python examples/train_parts_detector.py FOLDER [--iterations 500]

It writes FOLDER/data.yaml with its images and labels, FOLDER/parts.pt and FOLDER/parts.onnx: a
stand-in for a user's own detector and data. It needs the `ultralytics` and `onnx` extras.
"""

import argparse
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from PIL import ImageDraw

from trompe.detectors.ultralytics import import_ultralytics
from trompe.values.boxes import iou, normalised

LABELS = ["washer", "nut", "bolt", "gear", "spring", "clip"]
SIZE = 128
SPLITS = {"train": 1200, "val": 300}
BATCH = 16


def draw_part(pen, label, box, colour):
    left, top, right, bottom = box
    centre, radius = np.array([left + right, top + bottom]) / 2, (right - left) / 2

    def ring(corners, radii):
        angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
        points = centre + np.resize(radii, corners)[:, None] * np.c_[np.cos(angles), np.sin(angles)]
        return points.flatten().tolist()

    if label == "washer":
        pen.ellipse(box, outline=colour, width=4)
    elif label == "nut":
        pen.polygon(ring(6, [radius]), fill=colour)
        pen.polygon(ring(12, [radius / 3]), fill="black")
    elif label == "gear":
        pen.polygon(ring(14, [radius, radius / 2]), fill=colour)
    elif label == "bolt":
        pen.rectangle((left, top, right, top + radius / 2), fill=colour)
        pen.rectangle((centre[0] - 2, top, centre[0] + 2, bottom), fill=colour)
    elif label == "spring":
        pen.line(
            [
                (left if turn % 2 else right, y)
                for turn, y in enumerate(np.linspace(top, bottom, 6))
            ],
            colour,
            2,
        )
    else:
        pen.line([(right, top), (left, top), (left, bottom), (right, bottom)], colour, 3)


def make_tray(rng):
    """Five to ten parts. Every pair of labels meets, but for gears and springs."""
    shades = rng.integers(20, 110, (4, 4, 3), dtype=np.uint8)
    picture = PIL.Image.fromarray(shades).resize((SIZE, SIZE), PIL.Image.Resampling.BICUBIC)
    absent = rng.choice(["gear", "spring"])
    boxes, classes, wanted = [], [], rng.integers(5, 11)
    for _ in range(200):
        side = rng.uniform(16, 32)
        corner = rng.uniform(0, SIZE - side, 2)
        box, label = (
            [*corner, *corner + side],
            rng.choice([name for name in LABELS if name != absent]),
        )
        if len(boxes) < wanted and not iou(box, boxes).any():
            draw_part(
                ImageDraw.Draw(picture), label, box, tuple(rng.integers(130, 256, 3).tolist())
            )
            boxes.append(box)
            classes.append(LABELS.index(label))
    noisy = np.array(picture) + rng.normal(0, 2, (SIZE, SIZE, 1))
    return noisy.clip(0, 255).astype(np.uint8), np.c_[classes, normalised(boxes, SIZE, SIZE)]


def write_dataset(folder, rng):
    trays = {split: [make_tray(rng) for _ in range(count)] for split, count in SPLITS.items()}
    for split, own in trays.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for number, (image, rows) in enumerate(own):
            PIL.Image.fromarray(image).save(folder / f"images/{split}/{split}{number}.png")
            np.savetxt(
                folder / f"labels/{split}/{split}{number}.txt", rows, "%d %.5f %.5f %.5f %.5f"
            )
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {LABELS}\n")
    return trays["train"]


def train(network, trays, iterations, rng):
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 5e-3, total_steps=iterations, pct_start=0.1
    )
    network.train().to(memory_format=torch.channels_last)
    for iteration in range(iterations):
        chosen = [trays[at] for at in rng.choice(len(trays), BATCH)]
        rows = torch.tensor(
            np.vstack([np.c_[np.full(len(r), at), r] for at, (_, r) in enumerate(chosen)])
        ).float()
        images = torch.tensor(np.stack([image for image, _ in chosen])).permute(0, 3, 1, 2) / 255
        loss = network(
            {"img": images, "batch_idx": rows[:, 0], "cls": rows[:, 1:2], "bboxes": rows[:, 2:]}
        )[0].sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if iteration % 50 == 0:
            print(f"iteration {iteration}: loss {loss.item() / BATCH:.2f}", flush=True)
    network.criterion = None
    return network.eval().to(memory_format=torch.contiguous_format)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--iterations", type=int, default=500)
    options = parser.parse_args()

    ultralytics, rng = import_ultralytics(), np.random.default_rng(0)
    torch.manual_seed(0)
    trays = write_dataset(options.folder, rng)
    network = ultralytics.nn.tasks.DetectionModel("yolov8n.yaml", nc=len(LABELS), verbose=False)
    network.names, network.args = dict(enumerate(LABELS)), ultralytics.cfg.get_cfg()
    train(network, trays, options.iterations, rng).args = {}
    checkpoint = options.folder / "parts.pt"
    torch.save({"model": network, "train_args": {"imgsz": SIZE, "task": "detect"}}, checkpoint)
    ultralytics.YOLO(checkpoint).export(format="onnx", imgsz=SIZE, simplify=False)


if __name__ == "__main__":
    main()
