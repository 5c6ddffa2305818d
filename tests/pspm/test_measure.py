import numpy as np
import pytest

import toy
import trompe
from trompe.progress import Progress


class Stubborn(toy.Toy):
    """It takes far more to make it see a giraffe than anything else."""

    def __init__(self):
        super().__init__()
        self.match.bias.data[toy.LABELS.index("giraffe")] = -40


class Killer(Progress):
    def __init__(self, after=None):
        self.after, self.attacks = after, 0

    def start(self, what, total, done=0):
        self.stage = what

    def advance(self, amount=1):
        self.attacks += self.stage == "attacking"
        if self.attacks == self.after:
            raise KeyboardInterrupt


@pytest.fixture
def build(toy_world):
    def run(out, progress=None):
        # Indoor pictures alone, so that no image shows a zebra.
        indoors = [toy_world.images / f"test{number}.png" for number in range(0, 40, 2)]
        settings = {"steps": 16, "attacks": 24, "context": toy_world.context, "progress": progress}
        return trompe.build_pspm(indoors, trompe.wrap(Stubborn()), 10, out, **settings)

    return run


def test_it_learns_which_target_is_hard_even_for_an_unseen_source(build, tmp_path):
    pspm = build(tmp_path / "m.pspm")
    zebra = pspm.labels.position("zebra")
    assert pspm.trials.sum() > 2 * 24
    assert pspm.trials[zebra].sum() == 0
    assert pspm.chance("zebra", "giraffe") < 0.5 < pspm.chance("zebra", "bird")


def test_it_resumes_after_a_kill_to_the_same_table(build, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        build(tmp_path / "m.pspm", Killer(after=10))
    with next(tmp_path.glob("*.journal")).open("a") as journal:
        journal.write('[["cup", "bi')
    rest, again = Killer(), Killer(after=1)
    resumed = build(tmp_path / "m.pspm", rest)
    assert rest.attacks == 14
    assert np.array_equal(resumed.chances, build(tmp_path / "whole.pspm").chances)
    assert build(tmp_path / "m.pspm", again).digest == resumed.digest
    assert not list(tmp_path.glob("*.journal"))


def test_using_it_for_anything_else_must_be_asked_for(build, toy_world, tmp_path):
    settings = {
        "planner": "zqa-pspm",
        "pspm": build(tmp_path / "m.pspm"),
        "context": toy_world.context,
    }
    image, request = toy.picture(["cup", "spoon", "cup"], seed=7)[0], trompe.Request("zebra", 0)
    assert (
        "giraffe"
        not in trompe.attack(image, request, trompe.wrap(Stubborn()), **settings).plan.labels
    )
    with pytest.raises(
        trompe.TrompeError,
        match=r"surrogates Stubborn and the perturber whitebox and ε = 10.*--any-pspm",
    ):
        trompe.campaign(toy_world.detector, eps=3, perturber="pgd", **settings)
    assert trompe.attack(image, request, toy_world.detector, any_pspm=True, **settings).fooled
