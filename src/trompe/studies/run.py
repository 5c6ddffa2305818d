"""Running a study: on this process, or on a cluster."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from trompe.progress import Progress
from trompe.result import versions
from trompe.studies.bench import Bench
from trompe.studies.casework import work_on
from trompe.studies.draw import Drawer, StudyCase
from trompe.studies.estimate import Estimate, estimate
from trompe.studies.store import Store
from trompe.values.parts import Part


def dry_run(bench: Bench, store: Store, shard: Part, progress: Progress) -> Estimate:
    """Everything that `run` checks, with nothing written."""
    store.require_ours()
    return _checked(bench, store, Drawer(bench, store.folder, writes=False), shard, progress)[2]


def run(
    bench: Bench,
    store: Store,
    shard: Part,
    progress: Progress,
    cluster: str | None = None,
    workers: int | None = None,
) -> None:
    cases, due, expected = _checked(bench, store, Drawer(bench, store.folder), shard, progress)
    store.define(manifest(bench, shard), [case.line(store.folder) for case in cases])
    progress.say(str(expected))
    size = bench.study.batch or max(arm.method.attacker.batch_size for arm in bench.arms)
    batches = [due[start : start + size] for start in range(0, len(due), size)]
    finished: Generator[tuple[Sequence[StudyCase], list[str]]]
    if cluster and batches:
        from trompe.studies.cluster import on_cluster

        finished = on_cluster(bench, store, batches, cluster, workers, progress)
    else:
        finished = ((batch, work_on(bench, store, batch)) for batch in batches)
    progress.start("cases", len(due))
    told: set[str] = set()
    with closing(finished):
        for batch, problems in finished:
            for problem in sorted(set(problems) - told):
                progress.say(f"failed: {problem}")
            told.update(problems)
            progress.advance(len(batch))


def _checked(
    bench: Bench, store: Store, drawer: Drawer, shard: Part, progress: Progress
) -> tuple[list[StudyCase], list[StudyCase], Estimate]:
    for arm in bench.arms:
        arm.method.attacker.check()
    cases = drawer.cases(progress)
    own = [case for case in cases if shard.holds(case.position)]
    due = [case for case in own if not store.is_finished(case.id, bench.key)]
    return cases, due, estimate(bench, store, len(own), due)


def manifest(bench: Bench, shard: Part = Part()) -> dict[str, Any]:
    return {
        "title": bench.study.title,
        "key": bench.key,
        "shards": shard.count,
        "study": bench.study.model_dump(mode="json", exclude_none=True),
        "labels": list(bench.checked.labels),
        **bench.describe(),
        "versions": versions(),
    }
