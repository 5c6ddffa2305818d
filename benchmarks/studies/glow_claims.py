"""GLOW's two claims, pooled over the nine requests of glow-coco.toml.

python benchmarks/studies/glow_claims.py benchmarks/studies/out/glow-coco DEFENDER.ctx

A photograph serves every request, so the intervals are over photographs.
"""

import sys
from pathlib import Path
from statistics import mean

import trompe
from trompe.defences.layout import check_layout
from trompe.studies.folder import Folder
from trompe.studies.results import Results, counts, grouped
from trompe.studies.stats import mean_with_interval
from trompe.values.scene import Object, Scene


def by_photograph(rows, outcome):
    return {image: mean(map(outcome, own)) for (image,), own in grouped(rows, "image").items()}


def share(rows, outcome):
    found = mean_with_interval(list(by_photograph(rows, outcome).values()), 0, 1)
    return f"{found.value:.0%} ({100 * found.low:.0f}–{100 * found.high:.0f})"


def fooled(row):
    return row["fooled"]


def passes(defence):
    return lambda row: not row["defences"][defence]["flagged"]


def plan_passes(row, context):
    plan = trompe.Plan.from_dict(row["plan"])
    objects = tuple(Object(item.label, item.box, item.score) for item in plan.objects if item.label)
    return not check_layout(Scene(plan.width, plan.height, objects), context).flagged


def main():
    results, context = Results.read(Folder(Path(sys.argv[1]))), trompe.load_context(sys.argv[2])
    surrogate = results.manifest["surrogates"][0]["name"]
    whole = (row for _, rows, _, _ in results.whole() for row in rows)
    victims = grouped(filter(counts, whole), "victim")
    for (victim,), rows in victims.items():
        print(f"{victim}: fooled in {sum(map(fooled, rows))} of {len(rows)}")
    own = victims[surrogate,]
    clean = [row | {"image": row["picture"]} for row in results.clean if row["victim"] == surrogate]
    print("clean images pass", share(clean, passes("clique")), share(clean, passes("layout")))
    print("method | fooled | hits that pass the clique check | the layout check | plans that do")
    for (method,), rows in grouped(own, "method").items():
        hits = [row for row in rows if row["hit"]]
        cells = share(rows, fooled), share(hits, passes("clique")), share(hits, passes("layout"))
        print(method, *cells, share(rows, lambda row: plan_passes(row, context)), sep=" | ")
    near, far = (
        by_photograph([row for row in own if row["request"].endswith(distance)], fooled)
        for distance in ("near", "far")
    )
    print("near − far:", mean_with_interval([near[image] - far[image] for image in near], -1, 1))


if __name__ == "__main__":
    main()
