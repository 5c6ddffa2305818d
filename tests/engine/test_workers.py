import multiprocessing
import os
import sys
import time
from contextlib import closing

import pytest

import trompe
from trompe.engine.workers import mapped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")


def test_results_come_in_order_from_other_processes():
    found = list(mapped(lambda number: (number, os.getpid()), range(30), 2))
    assert [number for number, _ in found] == list(range(30))
    assert os.getpid() not in {process for _, process in found}


def test_stopping_early_leaves_no_worker():
    with closing(mapped(time.sleep, [0, 600, 600, 600], 2)) as done:
        next(done)
    assert multiprocessing.active_children() == []


def test_a_worker_that_dies_is_one_line():
    with pytest.raises(trompe.TrompeError, match="fewer --workers"):
        list(mapped(os._exit, [1, 1], 2))


def test_an_attack_gives_the_same_files_on_two_processes(toy_world, tmp_path, cli):
    images = [*sorted(toy_world.images.glob("*.png"))[:3], toy_world.context]
    for workers in (1, 2):
        options = "--hide", "all", "--workers", workers, "--out", tmp_path / str(workers)
        assert (
            "3 of 4 attacked"
            in cli("attack", *images, "--surrogate", toy_world.detector, *options).out
        )
    alone, together = (
        [p.read_bytes() for p in sorted(tmp_path.glob(f"{n}/*.png"))] for n in (1, 2)
    )
    assert alone == together
