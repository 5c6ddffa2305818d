"""Whether a short hardening lowers its loss, on collages of photographs that it does not train on.

python benchmarks/hardening_loss.py PHOTOGRAPHS DETECTOR STEPS
"""

import sys

import numpy as np
import torch
from intervals import mean_with_interval

import trompe
from trompe.hardening.collages import Collages
from trompe.hardening.recipe import Trainer
from trompe.values.images import list_images

HELD_OUT, EPS = 16, 2


def losses(trainer, collages):
    found = []
    for number in range(HELD_OUT):
        torch.manual_seed(number)
        trainer.lift.zero_()
        batch = (part[None] for part in collages[number])
        found.append(float(trainer.step(*batch, done=1.01, stride=0)))  # the rate is 0 by then
    return np.array(found)


def main():
    paths, detector = list_images([sys.argv[1]]), trompe.load_detector(sys.argv[2])
    steps, teacher = int(sys.argv[3]), detector.build_trainee().network
    trainer = Trainer(detector.build_trainee(), teacher, detector.threshold_log_odds, EPS)
    training, held_out = (Collages(paths[at::2], detector, teacher, 0) for at in (0, 1))
    before = losses(trainer, held_out)
    for step in range(steps):
        trainer.step(*(part[None] for part in training[step]), done=step / steps, stride=1 / steps)
    after = losses(trainer, held_out)
    change = mean_with_interval((after - before).tolist(), -np.inf, np.inf)
    print(f"from {before.mean():.2f} to {after.mean():.2f}")
    print(f"a change of {change.value:+.2f} ({change.low:+.2f} to {change.high:+.2f})")


if __name__ == "__main__":
    main()
