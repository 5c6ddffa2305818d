"""Studies in real processes: killed, and on Dask. All give the rows of a plain run."""

import os
import random
import signal
import subprocess
import sys
from http.client import HTTPConnection

import pytest
import torch
from studies.lab import SINGLE, ZQA, error_line

from trompe import workflows
from trompe.progress import Progress

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and sends SIGKILL")

# Imports once, then forks a run for each number it is given. That run kills itself just before or
# after its nth rename, which is when the folder changes.
KILLER = """
import os, signal, sys
from trompe import workflows
import torch; torch.set_num_threads(1)

def dying(moments, rename=os.replace):
    def tick():
        if next(moments, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
    return lambda *paths: (tick(), rename(*paths), tick())

for moment in map(int, sys.argv[3:]):
    if not (child := os.fork()):
        os.replace = dying(iter(range(moment)))
        workflows.study(*sys.argv[1:3])
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""

SCHEDULER_WITHOUT_TROMPE = """
import sys; sys.modules["trompe"] = None
from distributed.cli.dask_scheduler import main; main()
"""

# The first worker to attack once the file "doomed" exists is killed in the middle of its case.
FATAL = """
import os, signal
from pathlib import Path
from trompe.perturbers.pgd import pgd

def fatal(images, plans, surrogates, eps, rngs):
    try:
        Path(__file__).with_name("doomed").unlink()
    except FileNotFoundError:
        return pgd(images, plans, surrogates, eps, rngs, steps=3)
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield
    torch.set_num_threads(threads)


def test_a_run_killed_five_times_resumes_to_the_same_rows(lab, calls):
    settings = {"cases": 12, "methods": [ZQA, SINGLE], "eps": [4, 10]}
    plain, attacks = lab.run("plain", **settings), calls["attacks"]
    moments = random.Random(0).sample(range(2, 30), 5)
    command = [sys.executable, "-c", KILLER, lab.write(**settings), lab.out, *map(str, moments)]
    ends = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert ends == [str(-signal.SIGKILL)] * 5

    calls.clear()
    assert lab.run(**settings) == plain
    assert 0 < calls["attacks"] < attacks
    assert not list(lab.out.rglob("*.partial"))


def test_a_cluster_that_loses_a_worker_gives_the_same_rows(lab, cli, calls):
    distributed = pytest.importorskip("distributed")
    settings = {"cases": 6, "methods": [ZQA, {"perturber": lab.own("fatal", FATAL)}]}
    plain = lab.run("plain", **settings)
    (lab.folder / "doomed").touch()
    calls.clear()

    file = lab.folder / "scheduler.json"
    options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    options += [f"--scheduler-file={file}"]
    scheduler = [sys.executable, "-c", SCHEDULER_WITHOUT_TROMPE, "--port=0", *options]
    worker = [sys.executable, "-m", "distributed.cli.dask_worker", *options]
    worker += ["--nthreads=1", "--no-nanny", f"--local-directory={lab.folder}"]
    processes = [
        subprocess.Popen(c, stderr=subprocess.DEVNULL) for c in (scheduler, worker, worker)
    ]
    try:
        with distributed.Client(scheduler_file=str(file), timeout=300) as client:
            client.wait_for_workers(2, timeout=300)
            address = client.scheduler.address
        result = cli("study", lab.write(**settings), "--out", lab.out, "--cluster", address)
        ends = {process.poll() for process in processes[1:]}
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert (result.code, ends) == (0, {None, -signal.SIGKILL})
    assert lab.rows() == plain
    assert calls["attacks"] == 0  # in this process


def test_a_local_cluster_listens_only_on_loopback_and_has_no_dashboard(lab, monkeypatch):
    pytest.importorskip("distributed")
    import psutil
    from distributed import Scheduler

    def listening():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return {c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"}

    before, addresses, dashboards = listening(), set(), []

    class Watcher(Progress):
        def start(self, what, *_):
            self.is_working = what == "cases"

        def advance(self, amount=1):
            if self.is_working:
                addresses.update(listening() - before)
                (scheduler,) = (s for s in Scheduler._instances if s.status.name == "running")
                connection = HTTPConnection("127.0.0.1", scheduler.http_server.port)
                connection.request("GET", "/status")
                dashboards.append(connection.getresponse().status)
                connection.close()

    plain = lab.run("plain")
    monkeypatch.delenv("OMP_NUM_THREADS")
    environment = dict(os.environ)
    workflows.study(lab.write(), lab.out, cluster="local", workers=1, progress=Watcher())
    assert {address.ip for address in addresses} == {"127.0.0.1"}
    assert set(dashboards) == {404}
    assert lab.rows() == plain
    assert listening() == before
    assert os.environ == environment


def test_workers_are_only_for_this_machine(lab, cli):
    result = cli("study", lab.write(), "--out", lab.out, "--workers", 2, "--cluster", "elsewhere")
    assert "for this machine" in error_line(result)
