"""A torch model's weights: their digest, and their file."""

import hashlib
from pathlib import Path

import torch


def weights_digest(model: torch.nn.Module) -> str:
    hasher = hashlib.sha256()
    for tensor in model.state_dict().values():
        if isinstance(tensor, torch.Tensor):
            hasher.update(tensor.detach().cpu().float().contiguous().numpy().data)
    return hasher.hexdigest()[:16]


def save_state(model: torch.nn.Module, path: Path) -> None:
    torch.save({name: value.cpu() for name, value in model.state_dict().items()}, path)
