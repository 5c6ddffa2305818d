"""GLOW's figures, pooled over the nine requests of glow-coco.toml.

python benchmarks/glow_claims.py benchmarks/studies/out/glow-coco

A photograph serves every request, so the intervals are over photographs.
"""

import sys
from pathlib import Path
from statistics import mean

from intervals import mean_with_interval

from trompe.studies.folder import Folder
from trompe.studies.results import Results, counts, grouped


def by_photograph(rows, outcome):
    return {image: mean(map(outcome, own)) for (image,), own in grouped(rows, "image").items()}


def share(rows, outcome):
    found = mean_with_interval(list(by_photograph(rows, outcome).values()), 0, 1)
    return f"{found.value:.0%} ({100 * found.low:.0f}–{100 * found.high:.0f})"


def fooled(row):
    return row["fooled"]


def main():
    results = Results.read(Folder(Path(sys.argv[1])))
    surrogate = results.manifest["surrogates"][0]["name"]
    whole = (row for _, rows, _, _ in results.whole() for row in rows)
    victims = grouped(filter(counts, whole), "victim")
    for (victim,), rows in victims.items():
        print(f"{victim}: fooled in {sum(map(fooled, rows))} of {len(rows)}")
    own = victims[surrogate,]
    print("method | fooled | hits that pass the clique check")
    for (method,), rows in grouped(own, "method").items():
        hits = [row for row in rows if row["hit"]]
        print(method, share(rows, fooled), share(hits, fooled), sep=" | ")
    near, far = (
        by_photograph([row for row in own if row["request"].endswith(distance)], fooled)
        for distance in ("near", "far")
    )
    print("near − far:", mean_with_interval([near[image] - far[image] for image in near], -1, 1))


if __name__ == "__main__":
    main()
