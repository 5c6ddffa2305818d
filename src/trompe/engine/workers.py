"""A process for each core. On networks of this size, that beats threads."""

import ctypes
import multiprocessing
import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from typing import Any, TypeVar

import psutil
import torch

from trompe.detectors.hardware import Hardware
from trompe.errors import TrompeError

T = TypeVar("T")
R = TypeVar("R")
_LEAST_MEMORY = 3 << 30  # that a worker is taken to need
_DIE_WITH_PARENT = 1  # PR_SET_PDEATHSIG
_job: Any = None  # a worker's own


def usable_workers(asked: int, device: str | None) -> int:
    """With 0 asked for, one a core. They are forked, to share the loaded models, which rules out
    GPUs and all but Linux.
    """
    if sys.platform != "linux" or Hardware(device).device.type != "cpu":
        return 1
    if asked:
        return asked
    cores, each = (
        torch.get_num_threads(),
        max(2 * psutil.Process().memory_info().rss, _LEAST_MEMORY),
    )
    fitting = min(psutil.virtual_memory().available // each, cores)
    return int(fitting) if 2 * fitting > cores else 1


def batched(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def mapped(work: Callable[[T], R], items: Sequence[T], workers: int) -> Generator[R]:
    """In order. Close it, if it is not run to its end."""
    if (workers := min(workers, len(items))) < 2:
        yield from map(work, items)
        return
    others, waiting = set(multiprocessing.active_children()), deque[Future[R]]()
    with ExitStack() as stack:
        if opencv := sys.modules.get("cv2"):  # its threads would not survive the fork
            stack.callback(opencv.setNumThreads, opencv.getNumThreads())
            opencv.setNumThreads(1)
        fork = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(workers, fork, _begin, (work, items))
        stack.callback(pool.shutdown, cancel_futures=True)
        try:
            for position in range(len(items)):
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    waiting.append(pool.submit(_do, position))
                if len(waiting) > 4 * workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        except BrokenProcessPool:
            raise TrompeError(
                "a worker died, most likely for want of memory; run again with fewer --workers"
            ) from None
        finally:
            for worker in set(multiprocessing.active_children()) - others if waiting else ():
                worker.terminate()


def _begin(*job: Any) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    ctypes.CDLL(None).prctl(_DIE_WITH_PARENT, signal.SIGKILL)
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def _do(position: int) -> Any:
    work, items = _job
    return work(items[position])
