"""Hardening from start to end: train, watch, choose, and keep what a kill would lose."""

import json
import math
import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from trompe.datasets.load import Photographs, load_photographs
from trompe.detectors.base import Detector
from trompe.engine.result import versions
from trompe.errors import TrompeError, explained
from trompe.hardening.collages import Collages
from trompe.hardening.recipe import Dials, Trainer
from trompe.hardening.watching import Effort, Watch
from trompe.progress import Progress
from trompe.storage.digests import digest
from trompe.storage.files import exclusive
from trompe.storage.privacy import without_folders
from trompe.studies.audit.preparation import examined

FEWEST_PHOTOGRAPHS = 10
_STEP_COST = 15  # in inferences
_CHECK_SHARE, _MOST_CHECKS = 0.012, 5  # of the whole run
_MOST_WATCHING = 0.2  # of the time for training, however slow the detector
_CLOSING_CHECKS = 3.5  # what choosing and the last curve cost
_SAVE_EVERY = 45.0  # seconds
_GPU_BATCH, _GPU_LOADERS = 16, 8


@dataclass(frozen=True)
class Settings:
    """It ends after `steps`, or with none, after `minutes`."""

    eps: int
    minutes: float
    steps: int | None
    max_clean_drop: float
    seed: int

    @property
    def ladder(self) -> list[int]:
        return sorted({1, math.ceil(self.eps / 2), self.eps, 2 * self.eps, 4 * self.eps})


@dataclass
class State:
    """With the trainer's tensors, all that a resumed run needs."""

    identity: str
    effort: Effort
    before: dict[str, Any]
    parts: int  # of the run, each of which ends in a check
    training_seconds: float  # allowed
    step: int = 0
    seconds: float = 0  # spent, by earlier runs too
    done: float = 0
    losses: list[float] = field(default_factory=list)  # a mean for each tenth of the run
    checks: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, Any] | None = None


def run_hardening(
    source: Path,
    detector: Detector,
    out: Path,
    settings: Settings,
    started: float,
    progress: Progress,
) -> dict[str, Any]:
    """The summary's `out` is None if nothing better than the original was found."""
    photographs, _ = load_photographs(source)
    if len(photographs.paths) < FEWEST_PHOTOGRAPHS:
        raise TrompeError(
            f"{source} has {len(photographs.paths)} photographs to train on; "
            f"give at least {FEWEST_PHOTOGRAPHS}, and hundreds if you can"
        )
    folder = out.with_name(f"{out.name}.partial")
    with exclusive(folder / "lock", str(out)), torch.random.fork_rng(), torch.enable_grad():
        run = _Run(detector, photographs, folder, settings, started, progress)
        run.train()
        summary = run.finish(out)
    shutil.rmtree(folder, ignore_errors=True)
    return summary


class _Run:
    def __init__(
        self,
        detector: Detector,
        photographs: Photographs,
        folder: Path,
        settings: Settings,
        started: float,
        progress: Progress,
    ) -> None:
        self.detector, self.folder, self.settings = detector, folder, settings
        self.started, self.progress = started, progress
        with explained(f"{detector.name} cannot be hardened"):
            pupil, teacher = detector.build_trainee(), detector.build_trainee().network
            if not pupil.weights:
                raise TrompeError("it has no weights to train")
        self.trainer = Trainer(pupil, teacher, detector.threshold_log_odds, settings.eps)
        paths, annotated = photographs
        identity = digest(detector.key, [path.name for path in paths], asdict(settings))
        stored = self._stored(identity)
        effort = stored.effort if stored else self._affordable(paths)
        aside = min(effort.clean, len(paths) // 5)
        self.watched = detector.keeping(annotated.labels) if annotated else detector
        self.watch = Watch(self.watched, Photographs(paths[:aside], annotated), effort)
        self.collages = Collages(paths[aside:], detector, teacher, settings.seed)
        self.about = {
            "training": len(paths) - aside,
            "set_aside": aside,
            "annotated": bool(annotated),
        }
        self.state = stored or self._begun(identity, effort)
        self.earlier = stored.seconds if stored else 0

    def _affordable(self, paths: list[Path]) -> Effort:
        found = examined(self.detector, paths)
        if problem := found.no_gradient or "; ".join(found.doubts):
            raise TrompeError(f"{self.detector.name} cannot be hardened: {problem}")
        steps, minutes = self.settings.steps, self.settings.minutes
        whole = steps * _STEP_COST if steps else 60 * minutes / found.seconds
        return Effort.within(_CHECK_SHARE * whole)

    def _begun(self, identity: str, effort: Effort) -> State:
        self.progress.start("measuring the original", 1)
        start = time.monotonic()
        before = self._measured(self.watched, self.settings.ladder)
        if not before["ap50"]:  # so no price could be put on the change
            raise TrompeError(
                f"{self.detector.name} finds none of the annotated objects that were set aside; "
                "check its labels, or give it the folder of photographs alone"
            )
        # An attack on a hardened model takes all its steps, where this one soon stopped.
        check = (time.monotonic() - start) * 1.5
        whole, steps = 60 * self.settings.minutes, self.settings.steps
        spent = time.monotonic() - self.started
        seconds = max(whole - _CLOSING_CHECKS * check, 0.3 * whole + spent)
        if steps:
            affordable = _MOST_CHECKS * _CHECK_SHARE * steps * _STEP_COST / effort.inferences
        else:
            affordable = _MOST_WATCHING * (seconds - spent) / check
        return State(identity, effort, before, min(int(affordable) + 1, _MOST_CHECKS), seconds)

    def _measured(self, detector: Detector, ladder: list[int]) -> dict[str, Any]:
        rates = zip(ladder, self.watch.surviving(detector, ladder), strict=True)
        curve = [{"eps": eps, "surviving": rate.to_dict()} for eps, rate in rates]
        return self.watch.clean(detector) | {"curve": curve}

    @property
    def _spent(self) -> float:
        return self.earlier + time.monotonic() - self.started

    def _batches(self) -> Iterator[list[torch.Tensor]]:
        device = self.trainer.teacher.hardware.device
        size, loaders = (1, 0) if device.type == "cpu" else (_GPU_BATCH, _GPU_LOADERS)
        numbers: Any = count(self.state.step * size)
        loaders = min(loaders, torch.get_num_threads())
        loader = torch.utils.data.DataLoader(
            self.collages,
            size,
            sampler=numbers,
            num_workers=loaders,
            pin_memory=device.type == "cuda",
        )
        return ([part.to(device, non_blocking=True) for part in batch] for batch in loader)

    def train(self) -> None:
        state, steps = self.state, self.settings.steps
        self.progress.start("training, in percent", 100, 100 * state.done)
        batches, losses, saved_at = self._batches(), [], time.monotonic()
        while state.done < 1:
            torch.manual_seed(self.settings.seed * 1_000_003 + state.step)
            start = time.monotonic()
            stride = 1 / steps if steps else max(state.done, 1e-4) / (state.step or 1)
            with explained(f"training {self.detector.name} failed"):
                losses.append(self.trainer.step(*next(batches), done=state.done, stride=stride))
            state.step += 1
            took = time.monotonic() - start
            left = max(state.training_seconds - self._spent, 0)
            done = (
                state.step / steps
                if steps
                else state.done + (1 - state.done) * took / (took + left)
            )
            self.progress.advance(100 * (done - state.done))
            passes = [int(done * parts) > int(state.done * parts) for parts in (10, state.parts)]
            state.done = done if done < 1 - 1e-9 else 1
            if passes[0] or state.done == 1:
                state.losses.append(float(torch.stack(losses).mean()))
                losses.clear()
            if passes[1] and state.done < 1:
                self._steer(self._check(1))
            if time.monotonic() - saved_at > max(_SAVE_EVERY, 20 * took) or any(passes):
                self._save()
                saved_at = time.monotonic()

    def _written(self, share: float) -> Detector:
        """That share of the way to the averaged weights, saved and read back."""
        path = self._path("latest")
        _remove(path)
        self.trainer.wear(self.trainer.averaged, share)
        with explained(f"cannot write {path}"):
            self.trainer.pupil.save(path)
        self.trainer.wear(self.trainer.offsets)
        return self.watched.reopened(path)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}{self.detector.suffix}"

    def _drop(self, figures: dict[str, Any]) -> float:
        return float(1 - figures["ap50"] / self.state.before["ap50"])

    def _check(self, share: float) -> dict[str, Any]:
        """Measure, and keep the file if it is the best so far within what may be paid."""
        state, eps = self.state, math.ceil(self.settings.eps / 2)
        found = self._measured(self._written(share), [eps])
        found |= {"step": state.step, "share": share, "clean_drop": self._drop(found)}
        found["surviving"] = found.pop("curve")[0]["surviving"]
        state.checks.append(found)
        self.progress.say(
            f"Step {state.step}: {1 - found['clean_drop']:.0%} of clean AP50 is kept, "
            f"and {found['surviving']['rate']:.0%} of objects survive ε = {eps}."
        )
        (original,) = (one["surviving"] for one in state.before["curve"] if one["eps"] == eps)
        # On so few photographs a tie says little, and a later model has trained for longer.
        least = max(original["rate"], state.best["surviving"]["rate"] - 0.03 if state.best else 0)
        if (
            found["clean_drop"] <= self.settings.max_clean_drop
            and found["surviving"]["rate"] > least
        ):
            _remove(self._path("best"))
            self._path("latest").rename(self._path("best"))
            state.best = found
            self._save()
        return found

    def _steer(self, found: dict[str, Any]) -> None:
        """Attack less hard if too much is paid, keep the number of reports, and undo a collapse."""
        trainer, state = self.trainer, self.state
        peak = max(check["surviving"]["rate"] for check in state.checks)
        if peak > 0.2 and found["surviving"]["rate"] < peak / 3:
            self.progress.say(
                "It has learnt to outwit the one-step attack: going back, with more steps."
            )
            trainer.go_back()
            return
        trainer.remember()
        # Accuracy comes back as the rate falls, so more may be paid early on.
        allowed = self.settings.max_clean_drop * (2 - state.done)
        change = min(max(allowed / max(found["clean_drop"], 1e-3), 0.6), 1.3)
        trainer.dials.eps = min(trainer.dials.eps * change, self.settings.eps)
        ratio = (state.before["reports"] + 10) / (found["reports"] + 10)
        trainer.dials.reports *= min(max(ratio, 0.7), 1.4) ** 0.7

    def finish(self, out: Path) -> dict[str, Any]:
        state, settings = self.state, self.settings
        self.progress.start("choosing and measuring", 1)
        if self._check(1)["clean_drop"] > settings.max_clean_drop:
            within, beyond = 0.0, 1.0
            for _ in range(4):
                middle = (within + 2 * beyond) / 3
                is_within = (
                    self._drop(self.watch.clean(self._written(middle))) <= settings.max_clean_drop
                )
                within, beyond = (middle, beyond) if is_within else (within, middle)
            if within:
                self._check(within)
        after = None
        if state.best:
            after = self._measured(self.watched.reopened(self._path("best")), settings.ladder)
            require_free(out)
            self._path("best").rename(out)
        return {
            "kind": "trompe hardening",
            "version": 1,
            "out": after and out.name,
            "detector": self.detector.describe() | {"name": without_folders(self.detector.name)},
            "settings": asdict(settings),
            "photographs": self.about | {"attacked": state.effort.attacked},
            "attack_steps": state.effort.steps,
            "steps": state.step,
            "seconds": self._spent,
            "before": state.before,
            "after": after,
            "losses": state.losses,
            "checks": state.checks,
            "versions": versions(),
        }

    def _save(self) -> None:
        self.state.seconds = self._spent
        about = {
            "state": json.dumps(asdict(self.state)),
            "dials": json.dumps(asdict(self.trainer.dials)),
        }
        with explained(f"cannot write to {self.folder}"):
            save_file(
                {k: v.cpu().contiguous() for k, v in self.trainer.tensors().items()},
                new := self.folder / "state.new",
                about,
            )
        new.replace(self.folder / "state.safetensors")

    def _stored(self, identity: str) -> State | None:
        if not (path := self.folder / "state.safetensors").exists():
            if {one.stem for one in self.folder.iterdir()} - {"lock", "state", "latest"}:
                raise TrompeError(f"{self.folder} is not Trompe's; choose another --out")
            return None
        with (
            explained(f"cannot resume; delete {self.folder} to start again"),
            safe_open(path, "pt") as stored,
        ):
            state = State(**json.loads(stored.metadata()["state"]))
            if state.identity != identity:
                raise TrompeError("it was begun with another detector, photographs or options")
            for name, tensor in self.trainer.tensors().items():
                tensor.copy_(stored.get_tensor(name))
            self.trainer.dials = Dials(**json.loads(stored.metadata()["dials"]))
        state.effort = Effort(*state.effort)
        self.trainer.wear(self.trainer.offsets)
        self.progress.say(f"Resuming after step {state.step}.")
        return state


def require_free(out: Path) -> None:
    if out.exists() or out.is_symlink():
        raise TrompeError(f"{out} exists, and harden replaces nothing; choose another --out")


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
