"""An audit's robust AP beside that left by 100 steps of `pgd --untargeted`, on its own photographs.

python benchmarks/audit_strength.py AUDIT_FOLDER PHOTOGRAPHS DETECTOR [--cases N]
"""

import argparse
import json
from pathlib import Path

import trompe
from trompe.studies.accuracy import as_rows, evaluate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audit", type=Path)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("detector")
    parser.add_argument("--cases", type=int)
    options = parser.parse_args()

    stored = (json.loads(path.read_text()) for path in sorted(options.audit.glob("store/*.json")))
    entries = [entry for entry in stored if entry["attacked"]][: options.cases]
    detector = trompe.load_detector(options.detector)
    for eps in (1, 2):
        # The paper's step of 2 would cross the whole ball.
        pgd = trompe.campaign(detector, perturber="pgd", steps=100, step_size=eps / 4, eps=eps)
        sides = {"audit": [], "pgd": []}
        for entry in entries:
            image = trompe.load_image(options.photographs / entry["name"])
            if len(detector(image)):
                image = pgd.run([pgd.prepare(image, trompe.Request(untargeted=True))])[0].image
            sides["pgd"].append([(o.label, o.box, o.score) for o in detector.detect_faint(image)])
            within = (outcome for outcome in entry["outcomes"] if outcome["eps"] <= eps)
            sides["audit"].append(min(within, key=lambda outcome: outcome["merit"])["faint"])
        for name, scenes in sides.items():
            pairs = zip(entries, scenes, strict=True)
            found = evaluate(
                [(e["truth"], as_rows(s, detector.labels)) for e, s in pairs], detector.labels
            )
            print(
                f"ε = {eps}, {name}: AP50 {found.map50:.1%}, AP {found.map:.1%}, n={found.images}",
                flush=True,
            )


if __name__ == "__main__":
    main()
