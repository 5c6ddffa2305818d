"""DETR with its weights rounded to 8 bits, so that it fits a small bundle. It costs as much to run.

python benchmarks/small_detr.py pack|unpack FOLDER
"""

import io
import lzma
import sys
from pathlib import Path

import numpy as np
import torch
from art_peer import MODEL
from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection

from trompe.storage.hub import load_pretrained

PACKED, STEPS_PER_SPREAD = "weights.npz.xz", 20


def pack(folder):
    model, arrays = load_pretrained(AutoModelForObjectDetection, MODEL), {}
    for name, weight in model.state_dict().items():
        arrays[name] = weight.numpy()
        if weight.numel() > 30_000:
            axes = tuple(range(1, weight.ndim))
            spread = weight.square().mean(axes, keepdim=True).sqrt() / STEPS_PER_SPREAD
            unit = torch.maximum(spread, weight.abs().amax(axes, keepdim=True) / 127) + 1e-20
            arrays[name], arrays[f"{name}:unit"] = (weight / unit).round().char(), unit
    model.config.save_pretrained(folder)
    load_pretrained(AutoImageProcessor, MODEL).save_pretrained(folder)
    np.savez(held := io.BytesIO(), **arrays)
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 0, "lc": 0, "pb": 0}]
    (folder / PACKED).write_bytes(lzma.compress(held.getvalue(), filters=filters))


def unpack(folder):
    arrays = np.load(io.BytesIO(lzma.decompress((folder / PACKED).read_bytes())))
    model = AutoModelForObjectDetection.from_config(load_pretrained(AutoConfig, str(folder)))
    weights = {name: arrays[name] * arrays.get(f"{name}:unit", 1) for name in model.state_dict()}
    model.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})
    model.save_pretrained(folder)


if __name__ == "__main__":
    {"pack": pack, "unpack": unpack}[sys.argv[1]](Path(sys.argv[2]))
