"""A study with its models, contexts and methods loaded, and the keys that its work is stored by."""

from functools import cache
from pathlib import Path
from typing import Any

from trompe.assembly import check_pspm, make_attacker, require_unseen_layouts, routed_options
from trompe.cases import check_request
from trompe.context import load_context
from trompe.detectors.base import Detector
from trompe.detectors.load import load_detector
from trompe.errors import TrompeError, explained
from trompe.loops.evade import evading
from trompe.loops.method import Method
from trompe.plugins.loading import Spec
from trompe.storage.digests import digest
from trompe.studies.arms import Arm, identity_of, method_names
from trompe.studies.config import MethodTable, Study
from trompe.studies.victims import load_victims
from trompe.values.request import Request


class Bench:
    def __init__(
        self,
        study: Study,
        base: Path,
        device: str | None = None,
        loaded: dict[str, Detector] | None = None,
    ) -> None:
        self.study, self.base, self.device = study, base, device
        self.detector = cache(
            lambda name: (loaded or {}).get(name) or load_detector(name, device=device, base=base)
        )
        self.known = load_context(study.context, base).at(study.eta)
        self.checked = self.known
        if study.defender_context:
            self.checked = load_context(study.defender_context, base).at(study.eta)
        self.surrogates = [self.detector(name) for name in study.surrogates]
        self.victims = load_victims(study, self.checked, self.detector, base, device)
        names = method_names(study)
        self.arms = [
            self._arm(name, table) for name, table in zip(names, study.methods, strict=True)
        ]
        self.attacker = self.arms[0].method.attacker
        for table in study.requests:
            self.check_request(table.request)
        self.key = digest(
            [(a.name, a.budgets, a.plan_key, a.attack_key, a.method.retries) for a in self.arms],
            [
                (
                    v.detector.name,
                    v.detector.fingerprint,
                    [(n, d.fingerprint) for n, d in v.defences.items()],
                )
                for v in self.victims
            ],
            self.checked.digest,
        )

    def check_request(self, request: Request) -> None:
        check_request(request, self.attacker.context)
        for target in request.targets:
            if target in self.known.labels and target not in self.checked.labels:
                raise TrompeError(
                    f'the defender\'s context has no label "{target}", so no victim could report '
                    "it; choose a target that both contexts know"
                )

    def _arm(self, name: str, table: MethodTable) -> Arm:
        with explained(f"the method {name}"):
            planning, perturbing = routed_options(
                table.model_extra or {},
                table.planner,
                table.perturber,
                self.base,
                MethodTable.model_fields,
            )
            attacker = make_attacker(
                self.surrogates,
                self.known,
                table.planner,
                table.perturber,
                self.study.seed,
                table.pspm,
                planning,
                perturbing,
                base=self.base,
            )
            for defence in (d for victim in self.victims for d in victim.defences.values()):
                require_unseen_layouts(defence, attacker)
            evaded = None
            if table.evade:
                guards = self.victims[0].defences
                if len(self.victims) > 1 or table.evade not in guards:
                    raise TrompeError(
                        f"evade takes one victim, and one of its defences: {', '.join(guards)}"
                    )
                evaded = guards[table.evade]
            method = Method(
                evading(attacker, evaded) if evaded else attacker, table.retries, table.evade
            )
            budgets = tuple(table.eps or self.study.eps)
            for eps in budgets:
                method.check(eps)
                if not table.any_pspm:
                    check_pspm(attacker, eps)
        surrogates = [detector.fingerprint for detector in attacker.detectors]
        precisions = [Spec.parse(name).options.get("precision") for name in self.study.surrogates]
        seed, pspm = self.study.seed, attacker.pspm and attacker.pspm.digest
        plan_key = digest(
            surrogates[0], self.known.digest, identity_of(attacker.planner), pspm, seed
        )
        attack_key = digest(
            surrogates,
            precisions,
            sorted(self.known.labels),
            identity_of(attacker.perturber),
            evaded and evaded.fingerprint,
            seed,
        )
        return Arm(name, method, budgets, plan_key, attack_key)

    def describe(self) -> dict[str, Any]:
        return {
            "surrogates": [detector.describe() for detector in self.surrogates],
            "victims": [victim.detector.describe() for victim in self.victims],
            "methods": [
                {
                    "name": arm.name,
                    "planner": arm.method.attacker.planner.describe(),
                    "perturber": arm.method.attacker.perturber.describe(),
                    "eps": list(arm.budgets),
                }
                for arm in self.arms
            ],
            "contexts": {"attacker": self.known.name, "defender": self.checked.name},
            "notes": self._notes(),
        }

    def _notes(self) -> list[str]:
        notes = list(self.attacker.context.notes)
        for name in dict.fromkeys(name for victim in self.victims for name in victim.defences):
            if left := [v.detector.name for v in self.victims if name not in v.defences]:
                notes.append(
                    f"{name} has no calibration for {', '.join(left)}, so is not tried there."
                )
        return notes
