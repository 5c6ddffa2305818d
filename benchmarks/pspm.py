"""Our cheap PSPM against the paper's table of counts, by log-loss on held-out single attacks.

    python benchmarks/pspm.py PHOTOGRAPHS SURROGATE WORK_FOLDER [--context voc] [--no-table]

Even positions in name order fit both, and odd ones are held out. It resumes, and several
processes with `--part I/N` share the single attacks.
"""

import argparse
import json
import math
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from intervals import mean_with_interval

import trompe
from trompe.engine.setup import Setup
from trompe.progress import Progress
from trompe.pspm.measure import survey, trials_of
from trompe.storage.digests import generator
from trompe.studies.stats import Rate
from trompe.values.images import list_images
from trompe.values.parts import Part

PER_PAIR = 3
STEPS = 30


def table_design(photographs, labels):
    objects = defaultdict(list)
    for photograph in photographs:
        for index, label in enumerate(photograph.scene.labels):
            objects[label].append((photograph, index))
    for source in sorted(objects):
        for target in labels:
            order = generator(0, source, target).permutation(len(objects[source]))
            for position in np.resize(order, PER_PAIR):
                yield *objects[source][position], target


def held_out_design(photographs, labels, count):
    rng = generator(0, "held out")
    for number in range(count):
        photograph = photographs[number % len(photographs)]
        index = int(rng.integers(len(photograph.scene.objects)))
        yield photograph, index, labels[rng.integers(len(labels))]


def single_attacks(attacker, design, eps, journal_stem, part):
    """(source, target, succeeded) for each, or None while another part is still at work."""

    def finished():
        journals = journal_stem.parent.glob(f"{journal_stem.name}-*.jsonl")
        return dict(json.loads(line) for path in journals for line in path.read_text().splitlines())

    design, done = list(design), finished()
    for number, (photograph, index, target) in enumerate(design):
        if number not in done and part.holds(number):
            request = trompe.Request(target, index)
            plan = trompe.start_plan(photograph.scene, request, attacker.context)
            (attempt,) = trials_of(attacker, photograph, plan, eps)
            with Path(f"{journal_stem}-{part.number}.jsonl").open("a") as journal:
                journal.write(json.dumps([number, attempt[:3]]) + "\n")
    done = finished()
    return [done[number] for number in range(len(design))] if len(done) >= len(design) else None


def log_losses(predict, attacks):
    return np.array(
        [-math.log(predict(a, b) if won else 1 - predict(a, b)) for a, b, won in attacks]
    )


def smoothed_table(attacks, weight, base):
    cells = defaultdict(list)
    for source, target, won in attacks:
        cells[source, target].append(won)
    return lambda a, b: (sum(cells[a, b]) + weight * base) / (len(cells[a, b]) + weight)


def show(name, losses, ours):
    gap = mean_with_interval((ours - losses).tolist(), -math.inf, math.inf)
    print(
        f"{name}: {losses.mean():.3f}; ours minus it "
        f"{gap.value:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs")
    parser.add_argument("surrogate")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--context", default="voc")
    parser.add_argument("--eps", type=int, default=1)
    parser.add_argument("--held-out", type=int, default=200)
    parser.add_argument("--no-table", action="store_true")
    parser.add_argument("--part", type=Part.parse, default=Part())
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    paths, detector = list_images([options.photographs]), trompe.load_detector(options.surrogate)
    context = trompe.load_context(options.context)
    attacker = (
        Setup(detector, context=context)
        .method(options.eps, "single", f"whitebox,steps={STEPS}")
        .attacker
    )
    labels = attacker.context.labels.by_name()
    fitting, held = (survey(paths[start::2], attacker, Progress()) for start in (0, 1))
    design = held_out_design(held, labels, options.held_out)
    tests = single_attacks(attacker, design, options.eps, options.folder / "held", options.part)
    if tests is None:
        return
    whole_table = [] if options.no_table else list(table_design(fitting, labels))
    # Only the cells that a held-out attack asks about affect the table's score.
    asked = {(source, target) for source, target, _ in tests}
    design = [
        (p, at, target) for p, at, target in whole_table if (p.scene.labels[at], target) in asked
    ]
    counted = single_attacks(attacker, design, options.eps, options.folder / "table", options.part)
    if counted is None:
        return

    start = time.perf_counter()
    settings = {"steps": STEPS, "attacks": len(whole_table) // 20, "context": context}
    pspm = trompe.build_pspm(
        paths[::2], detector, options.eps, options.folder / "ours.pspm", **settings
    )
    print(
        f"{pspm.measured_for['attacks']} attacks, {pspm.trials.sum()} objects, "
        f"{time.perf_counter() - start:.0f} s"
    )
    print(f"labels that no image showed: {int((pspm.trials.sum(1) == 0).sum())} of {len(labels)}")
    rate = Rate.of(won for *_, won in tests)
    ours = log_losses(pspm.chance, tests)
    print(f"held-out attacks that succeed: {rate}\nours: {ours.mean():.3f}")
    if counted:
        show(
            "the table, with Laplace's smoothing",
            log_losses(smoothed_table(counted, 2, 0.5), tests),
            ours,
        )
    # These two are tuned on the held-out attacks themselves, which favours them.
    show("the best constant", log_losses(lambda *_: rate.value, tests), ours)
    if counted:
        tables = [
            log_losses(smoothed_table(counted, weight, rate.value), tests)
            for weight in (0.5, 1, 2, 4, 8)
        ]
        show(
            f"the table of {len(whole_table)} attacks, best smoothed",
            min(tables, key=np.mean),
            ours,
        )


if __name__ == "__main__":
    main()
