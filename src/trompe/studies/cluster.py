"""A study on Dask distributed. Workers need the same files at the same paths as this process."""

import logging
import os
import pickle
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from trompe.errors import TrompeError, explained, needs_extra
from trompe.progress import Progress
from trompe.studies.cases import StudyCase
from trompe.studies.config import StudyFile
from trompe.studies.folder import Folder
from trompe.studies.study import Study

_CORES_PER_WORKER = 4
_ONE_AT_A_TIME = threading.Lock()  # a worker's threads share its models


def on_cluster(
    study: Study,
    folder: Folder,
    batches: Sequence[Sequence[StudyCase]],
    address: str,
    workers: int | None,
    progress: Progress,
) -> Generator[tuple[Sequence[StudyCase], list[str]]]:
    """Each batch as it finishes. Dask gives the work of a worker that is lost to another."""
    with needs_extra("cluster", "--cluster"):
        from distributed import Client, KilledWorker, as_completed

    with ExitStack() as stack:
        local = address.lower() == "local"
        with explained(f"cannot use the cluster {address}"):
            target = stack.enter_context(_local_cluster(workers)) if local else address
            client = stack.enter_context(Client(target, timeout=30, set_as_default=False))
        if not client.nthreads():
            progress.say("Waiting for workers to join the cluster.")
        job = (
            study.file.model_dump_json(),
            str(study.setup.base.resolve()),
            study.setup.device,
            study.key,
        )
        futures = {
            client.submit(
                pickle.loads, _sealed(job, folder.path.resolve(), batch), pure=False
            ): batch
            for batch in batches
        }
        stack.callback(lambda: client.cancel(list(futures)))
        for future in as_completed(list(futures), loop=client.loop):
            batch = futures.pop(future)
            try:
                yield batch, future.result()
            except KilledWorker:
                raise TrompeError(
                    f"workers keep dying on {batch[0].path}; give them more memory, and run again"
                ) from None
            except (TrompeError, OSError):
                raise
            except Exception as error:
                raise TrompeError(
                    f"the cluster {address} failed ({error!r:.200}); run again to resume"
                ) from error


@contextmanager
def _local_cluster(workers: int | None) -> Iterator[Any]:
    import dask
    from distributed import LocalCluster

    cores = torch.get_num_threads()
    workers = workers or torch.cuda.device_count() or max(cores // _CORES_PER_WORKER, 2)
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(cores // workers, 1))
    environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    # The workers are ours, so they keep freed memory as the command does.
    environment |= {"MALLOC_TRIM_THRESHOLD_": "2000000000", "MALLOC_MMAP_THRESHOLD_": "134217728"}
    limits = {"distributed.nanny.pre-spawn-environ": environment}
    with (
        patch.dict(os.environ),  # Dask passes these on through our own environment
        dask.config.set(limits),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        yield cluster


def _sealed(*arguments: Any) -> bytes:
    """Bytes that do the work as a worker unpickles them. A scheduler opens each task that it is
    given, and would otherwise need Trompe too.
    """
    return pickle.dumps(type("Task", (), {"__reduce__": lambda _: (_work, arguments)})())


def _work(
    job: tuple[str, str, str | None, str], folder: Path, batch: Sequence[StudyCase]
) -> list[str]:
    if not (store := Folder(folder)).exists:
        raise TrompeError(f"a worker cannot see {folder}; put --out on a disk that they all share")
    with _ONE_AT_A_TIME:
        return _loaded(*job).work_on(store, batch)


@lru_cache(maxsize=1)
def _loaded(file: str, base: str, device: str | None, key: str) -> Study:
    from distributed import get_worker

    # Local workers are numbered. Others are expected to see only their own GPU.
    if (
        device in (None, "auto", "cuda")
        and isinstance(number := get_worker().name, int)
        and torch.cuda.is_available()
    ):
        device = f"cuda:{number % torch.cuda.device_count()}"
    study = Study(StudyFile.model_validate_json(file), Path(base), device)
    if study.key != key:
        raise TrompeError(
            "a worker sees other models or files than this machine; give them all the same"
        )
    return study
