from collections import Counter

import pytest
from studies.lab import Lab

from trompe.defences.defence import Defence
from trompe.detectors.base import Detector
from trompe.engine.attacker import Attacker


@pytest.fixture
def lab(tmp_path, toy_world):
    return Lab(tmp_path, toy_world)


@pytest.fixture
def calls(monkeypatch):
    """Counts attacks, plans, and the calls of each detector and defence by its name."""
    counts = Counter()

    def count(owner, method, tally):
        original = getattr(owner, method)

        def counted(self, *arguments, **options):
            counts.update(tally(self, *arguments))
            return original(self, *arguments, **options)

        monkeypatch.setattr(owner, method, counted)

    count(Attacker, "perturb", lambda _, batch, *rest: {"attacks": len(batch)})
    count(Attacker, "plan", lambda *_: ["plans"])
    count(Detector, "detect", lambda detector, *_: [detector.name])
    count(Defence, "__call__", lambda defence, *_: [defence.name])
    # Timing the detectors for the estimate is no part of the work on any case.
    monkeypatch.setattr("trompe.studies.run._seconds", lambda *_: 0.0)
    return counts
