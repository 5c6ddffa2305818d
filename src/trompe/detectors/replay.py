"""A step of descent through a network. On CUDA its passes are recorded once and then replayed, as
launching a small network's kernels one by one takes several times as long as running them.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from trompe.detectors.network import Candidates, Network

Slopes = AbstractContextManager[Any]  # in which a forward pass runs, to shape its gradient
Forward = Callable[[Tensor], list[Candidates]]
TRUE_SLOPES: Slopes = nullcontext()
_RECORDED_AT = 3  # uses of one shape: recording costs about as much as that many steps
_MOST_VALUES = 12_000_000  # of a batch: a larger one keeps the device busy as it is


def stepped(network: Network, slopes: Slopes, canvases: Tensor) -> list[Candidates]:
    """The next step on canvases of this shape may overwrite these, and their way back."""

    def forward(canvases: Tensor) -> list[Candidates]:
        with slopes:
            return network(canvases)

    if not (canvases.is_cuda and network.can_replay) or canvases.numel() > _MOST_VALUES:
        return forward(canvases)
    key = slopes, canvases.shape
    network.uses[key] += 1
    with torch.cuda.device(canvases.device):
        if network.uses[key] == _RECORDED_AT and _has_room():
            try:
                network.replays[key] = _recorded(forward, canvases)
            except RuntimeError:  # it reads a value on the way, so its kernels may differ
                network.can_replay = False
        return network.replays.get(key, forward)(canvases)


def _has_room() -> bool:
    """Each recording keeps its memory."""
    free, total = torch.cuda.mem_get_info()
    return 2 * free > total


def _recorded(forward: Forward, sample: Tensor) -> Forward:
    kinds: list[Candidates] = []

    def tensors(canvases: Tensor) -> list[dict[str, Tensor]]:
        with _refusing_to_wait() if torch.cuda.is_current_stream_capturing() else nullcontext():
            kinds[:] = forward(canvases)
        return [{k: v for k, v in vars(one).items() if isinstance(v, Tensor)} for one in kinds]

    with warnings.catch_warnings(action="ignore"):
        graphed: Any = torch.cuda.make_graphed_callables(
            tensors, (sample.detach().clone().requires_grad_(),), num_warmup_iters=1
        )

    def replay(canvases: Tensor) -> list[Candidates]:
        found = graphed(canvases * 1)  # so that the gradient is no view of the recording's memory
        return [replace(kind, **own) for kind, own in zip(kinds, found, strict=True)]

    return replay


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Torch then raises before CUDA does, whose error would spoil the stream."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
