"""A study with its models, contexts and methods loaded, and the keys that its work is stored by."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from trompe.assembly import check_pspm, make_attacker, require_unseen_layouts
from trompe.cases import check_request
from trompe.context import load_context
from trompe.defences.defence import Defence
from trompe.defences.load import load_defence
from trompe.detectors.base import Detector
from trompe.detectors.load import load_detector
from trompe.errors import TrompeError, explained, suggestion
from trompe.files import digest
from trompe.loops.evade import evading
from trompe.loops.method import Budget, Method
from trompe.perturbers import load_perturber
from trompe.planners import DEFAULT_PLANNER, load_planner
from trompe.spec import Component, Spec
from trompe.studies.config import MethodTable, Study
from trompe.verdict import Victim


@dataclass(frozen=True)
class Arm:
    """One method of a study. Its keys hold all that decides a plan, and an attack on one."""

    name: str
    method: Method
    budgets: tuple[Budget, ...]
    plan_key: str
    attack_key: str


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
        self.victims = self._victims()
        names = _method_names(study.methods)
        self.arms = [
            self._arm(name, table) for name, table in zip(names, study.methods, strict=True)
        ]
        self.attacker = self.arms[0].method.attacker
        for table in study.requests:
            check_request(table.request, self.attacker.context)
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

    def _victims(self) -> list[Victim]:
        detectors = [
            self.detector(name)
            for name in dict.fromkeys(self.study.victims or self.study.surrogates)
        ]
        defences: list[dict[str, Defence]] = [{} for _ in detectors]
        for text in dict.fromkeys(["clique", *self.study.defences]):
            spec = Spec.parse(text)
            options = dict(spec.options)
            files = {key: options.pop(key, None) for key in ("calibration", "second")}
            files["second"] = files["second"] and self.detector(files["second"])
            errors = []
            for detector, own in zip(detectors, defences, strict=True):
                try:
                    defence = load_defence(
                        str(Spec(spec.name, options)),
                        detector,
                        context=self.checked,
                        base=self.base,
                        device=self.device,
                        **files,
                    )
                    own[str(Spec(defence.name, options))] = defence
                except TrompeError as error:
                    errors.append(error)
            # A calibration is for one victim, so it may fail to fit the others.
            if errors and (not files["calibration"] or len(errors) == len(detectors)):
                raise errors[0]
        return [
            Victim(d, self.checked.fitted_to(d.labels), own)
            for d, own in zip(detectors, defences, strict=True)
        ]

    def _arm(self, name: str, table: MethodTable) -> Arm:
        with explained(f"the method {name}"):
            options = _routed_options(table, self.base)
            attacker = make_attacker(
                self.surrogates,
                self.known,
                table.planner,
                table.perturber,
                self.study.seed,
                table.pspm,
                *options,
                base=self.base,
            )
            for defence in (d for victim in self.victims for d in victim.defences.values()):
                require_unseen_layouts(defence, attacker)
            evaded = None
            if table.evade:
                guards = self.victims[0].defences
                if len(self.victims) > 1 or table.evade not in guards:
                    raise TrompeError("evading takes one victim, and one of the study's defences")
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
        plan_key = digest(surrogates[0], self.known.digest, _identity(attacker.planner), pspm, seed)
        attack_key = digest(
            surrogates,
            precisions,
            sorted(self.known.labels),
            _identity(attacker.perturber),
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
            "notes": list(dict.fromkeys(self.attacker.context.notes)),
        }


def _identity(component: Component) -> Any:
    return component.source_hash or component.name, dict(component.options)


def _routed_options(table: MethodTable, base: Path) -> list[dict[str, Any]]:
    """The table's other keys: those that the planner takes, and those that the perturber does."""
    parts = [
        load_planner(table.planner or DEFAULT_PLANNER, base),
        load_perturber(table.perturber, base),
    ]
    options = table.model_extra or {}
    for key in options:
        if not any(key in part.option_names for part in parts):
            known = [*MethodTable.model_fields, *parts[0].option_names, *parts[1].option_names]
            raise TrompeError(f'unknown key "{key}"{suggestion(key, known)}')
    return [
        {key: value for key, value in options.items() if key in part.option_names} for part in parts
    ]


def _method_names(tables: list[MethodTable]) -> list[str]:
    """`planner+perturber`, with the options where two would otherwise be alike."""
    short = [t.name or f"{t.planner or DEFAULT_PLANNER}+{t.perturber}" for t in tables]
    names = []
    for name, table in zip(short, tables, strict=True):
        options = table.model_dump(exclude={"name", "planner", "perturber"}, exclude_defaults=True)
        names.append(name if short.count(name) == 1 or table.name else str(Spec(name, options)))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise TrompeError(f'two [[methods]] are both "{repeated[0]}"; give each a name')
    return names
