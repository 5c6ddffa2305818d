"""From the names that a user gives to loaded victims and methods, refusing what cannot work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from trompe.context import Context, Pspm, load_context, load_pspm
from trompe.context.fitting import NO_CONTEXT, no_context, within
from trompe.defences.defence import Defence, context_digest
from trompe.defences.load import load_defence, split_files
from trompe.detectors.base import Detector
from trompe.detectors.load import load_detector
from trompe.detectors.surrogate import Surrogate
from trompe.engine import searches
from trompe.engine.attacker import Attacker
from trompe.engine.case import Case, check_planner, check_request
from trompe.engine.queries import querying
from trompe.engine.run import Method
from trompe.engine.verdict import Victim
from trompe.errors import TrompeError, suggestion
from trompe.perturbers import FOR_OTHERS, FOR_SURROGATES, load_perturber
from trompe.perturbers.soundness import MISLEADING, check_gradient
from trompe.planners import load_planner, start_plan
from trompe.plugins.loading import Plugin, PluginLike, Spec
from trompe.storage.digests import digest
from trompe.storage.files import PathLike
from trompe.storage.limits import MAX_PLANNED_OBJECTS
from trompe.values.boxes import iou
from trompe.values.labels import Labels
from trompe.values.plan import MATCH_IOU
from trompe.values.request import DEFAULT_RETRIES, Budget, Request
from trompe.values.scene import Object, Scene

Detectors = str | Detector | Sequence[str | Detector]
DEFAULT = "default"  # as the name of a surrogate, it stands for these three
DEFAULT_FINDER = "hf:google/owlvit-base-patch32"
DEFAULT_BACKBONES = "timm:resnet50.a1_in1k", "timm:resnet18.a1_in1k"


class Setup:
    """What the methods of a run share. `known` is the attacker's context, `checked` the other."""

    def __init__(
        self,
        surrogates: Detectors,
        victims: Detectors = (),
        *,
        context: PathLike | Context | None = None,
        defender_context: PathLike | Context | None = None,
        eta: float | None = None,
        seed: int = 0,
        device: str | None = None,
        base: Path = Path(),
        loaded: Mapping[Any, Detector] | None = None,
    ) -> None:
        self.seed, self.device, self.base, self._loaded = seed, device, base, dict(loaded or {})
        targets = self._detectors(victims)
        defaults: list[Detector] = []
        if DEFAULT in (names := _listed(surrogates) or [DEFAULT]):
            if not targets:
                raise TrompeError("name the detector to attack, with --victim or --surrogate")
            defaults = self._default(targets[0])
            names = [one for name in names for one in (defaults if name == DEFAULT else [name])]
        sources = self._detectors(names)
        if not (finders := [source for source in sources if source.labels]):
            raise TrompeError(f"{sources[0].name} finds no objects; add --surrogate {DEFAULT}")
        self.observer, targets = finders[0], targets or finders  # with all its labels
        self.has_default = self.observer in defaults
        self._misfit: TrompeError | None = None
        try:
            self._fit(context or "coco", defender_context, eta, finders, targets)
        except TrompeError as error:
            if context or defender_context:
                raise
            self._misfit = error  # which matters only to a request that needs a context
            self._fit(NO_CONTEXT, None, None, finders, targets)
        self.sources = [source.keeping(self.context.labels) for source in sources]
        self._own = [Victim(finder, self.context) for finder in finders]
        self.notes = list(self.context.notes)
        self._defaults: list[Defence] = []  # each gives way to a defence of its name
        for name in ("clique", "scene")[: 1 + bool(self.checked.scene_model)]:
            self.defend(name)
        self._defaults = [one for victim in self.victims for one in victim.defences.values()]

    def _default(self, victim: Detector) -> list[Detector]:
        """They are told the victim's labels, and nothing else of it."""
        finder = load_detector(DEFAULT_FINDER, device=self.device, labels=list(victim.labels))
        large, small = (load_detector(name, device=self.device) for name in DEFAULT_BACKBONES)
        finder.only_aims = small.only_aims = True  # at hiding, the large one serves alone
        return [finder, large, small]

    def _fit(
        self,
        known: Any,
        checked: Any,
        eta: float | None,
        finders: list[Detector],
        targets: list[Detector],
    ) -> None:
        def loaded(given: Any, detectors: list[Detector]) -> Context:
            if str(given).strip().lower() == NO_CONTEXT:
                labels = (
                    name for name in finders[0].labels if all(name in d.labels for d in detectors)
                )
                given = no_context(Labels(labels, finders[0].name))
                if not given.labels:
                    raise TrompeError(f"{' and '.join(d.name for d in detectors)} share no label")
            context = reduce(within, (d.labels for d in detectors), load_context(given, self.base))
            return context if eta is None else context.at(eta)

        self.known = loaded(known, finders if checked else finders + targets)
        self.checked = loaded(checked, targets) if checked else self.known
        self.context, *_ = [self.known.fitted_to(finder.labels) for finder in finders]
        self.victims = [Victim(one, self.checked.fitted_to(one.labels)) for one in targets]

    def _detectors(self, given: Detectors) -> list[Detector]:
        for name in (names := _listed(given)):
            if name not in self._loaded:
                self._loaded[name] = load_detector(name, device=self.device, base=self.base)
        return [self._loaded[name] for name in dict.fromkeys(names)]

    def defend(self, given: PluginLike | None, **files: Any) -> str:
        """Put a defence before the victims, and name it. A calibration serves its own victim."""
        given, own = split_files(given)
        files = own | {key: file for key, file in files.items() if file is not None}
        if files.get("second"):
            (files["second"],) = self._detectors(files["second"])
        name, left_out = "", {}
        for victim in self.victims:
            try:
                where: Any = {"context": self.checked, "base": self.base, "device": self.device}
                defence = load_defence(given, victim.detector, **where, **files)
            except TrompeError as error:
                left_out[victim.detector.name] = error
                continue
            plain = str(Spec(defence.name, defence.plugin.options))
            if any(victim.defences.get(plain) is default for default in self._defaults):
                victim.defences[plain] = defence
            # Two that are alike even in their options are told apart by their files, or a number.
            for name in (plain, str(Spec(plain, own)), f"{plain} ({len(victim.defences) + 1})"):
                if victim.defences.setdefault(name, defence).fingerprint == defence.fingerprint:
                    break
        if left_out and not (name and files.get("calibration")):
            raise next(iter(left_out.values()))
        return name

    @property
    def calibration_images(self) -> set[str]:
        fitted = (d.calibration for victim in self.victims for d in victim.defences.values())
        return {picture for one in fitted if one for picture in one.images}

    @cached_property
    def surrogates(self) -> list[Surrogate]:
        """A missing gradient is an error now, and not a result of 0% later."""
        surrogates = [Surrogate.of(source) for source in self.sources]
        for surrogate in surrogates:
            if not check_gradient(surrogate).leads:
                self.notes.append(
                    f"A failed attack through {surrogate.detector.name} may show nothing: "
                    f"on a sample photograph, {MISLEADING}. See trompe doctor."
                )
        return surrogates

    def check_request(self, request: Request) -> None:
        if self._misfit and request.needs_context:
            raise TrompeError(f"{self._misfit}; or do without one, with --context {NO_CONTEXT}")
        check_request(request, self.context)
        for target in request.targets:
            if target in self.known.labels and target not in self.checked.labels:
                raise TrompeError(
                    f'the defender\'s context has no label "{target}", so no victim could report '
                    "it; choose a target that both contexts know"
                )

    def case(
        self, picture: str, scene: Scene, asked: Request, truth: Any = None, **draw: int
    ) -> Case:
        """`scene` is the observer's, and `truth` the annotations, if there are any."""
        if self.has_default:  # it was never trained on these labels, so the user's word comes first
            if truth:
                scene = as_annotated(scene, truth)
            box = asked.object
            if isinstance(box, tuple) and not (iou(box, scene.boxes) > MATCH_IOU).any():
                others = [
                    label for label in self.context.labels if label not in Labels(asked.targets)
                ]
                label = (
                    asked.hide
                    if asked.hide in self.context.labels
                    else (others or asked.targets)[0]
                )
                scene = replace(scene, objects=(*scene.objects, Object(str(label), box)))
        # A target that the defender lacks could never be reported.
        barred = [label for label in self.context.labels if label not in self.checked.labels]
        barred += [item["label"] for item in truth or ()]
        return Case.draw(picture, scene, asked, self.context, barred, **{"seed": self.seed} | draw)

    def flags_single(self, case: Case) -> bool:
        """Whether the defender's clique check would catch a plan that changes only the request."""
        labels = start_plan(case.scene, case.request, self.context).labels
        return not self.checked.cooccurrence.is_consistent(
            label for label in labels if label in self.checked.labels
        )

    def method(
        self,
        eps: Budget,
        planner: PluginLike | None = None,
        perturber: PluginLike | None = None,
        options: Mapping[str, Any] | None = None,
        pspm: PathLike | Pspm | None = None,
        any_pspm: bool = False,
        retries: int = DEFAULT_RETRIES,
        evade: str | None = None,
        queries: int = 0,
    ) -> Method:
        """`options` are the planner's or the perturber's, and `evade` is a name from `defend`."""
        held = {source.fingerprint for source in self.sources}
        is_own = (
            (evade and not queries)
            or eps == "min"
            or all(v.detector.fingerprint in held for v in self.victims)
        )
        is_own = is_own and all(source.labels for source in self.sources)
        perturber = perturber or (FOR_SURROGATES if is_own else FOR_OTHERS)
        planner = planner or (None if self.context.box_counts.any() else "single")
        planning, perturbing = load_pair(planner, perturber, options or {}, self.base)
        table = None if pspm is None else load_pspm(pspm, self.base)
        check_planner(planning, self.context, table)
        if table and not any_pspm:
            table.require_measured_for(self.pspm_conditions(perturbing, eps))
        self._require_unseen_layouts(planning)
        if bool(planning.traits.further_plans) + (eps == "min") + bool(evade or queries) > 1:
            raise TrompeError(
                "few-query, ε = min, and evading or queries are searches; use one at a time"
            )
        if (caveat := perturbing.traits.caveat) and caveat not in self.notes:
            self.notes.append(caveat)
        evaded = self._evaded(evade, perturbing) if evade and not queries else None
        keys = [source.key + " aims" * source.only_aims for source in self.sources]
        precisions = [Spec.parse(source.name).options.get("precision") for source in self.sources]
        planned_from = keys[0], context_digest(self.known, planning), planning.identity
        seen = keys, precisions, sorted(self.known.labels)
        attacker = Attacker(
            self.sources,
            self.surrogates if perturbing.traits.needs_gradients and eps != 0 else [],
            self.context,
            planning,
            perturbing,
            self.seed,
            table,
            searches.penalty_until_unnoticed(evaded) if evaded else None,
            digest(*planned_from, table and table.digest, self.seed),
            digest(*seen, perturbing.identity, evaded and evaded.fingerprint, self.seed),
        )
        if queries:
            return Method(attacker, eps, querying(attacker, queries, evade))
        attack = searches.once(attacker)
        if planning.traits.further_plans:
            return Method(attacker, eps, searches.few_query(attack, attacker, retries))
        if eps == "min":
            return Method(attacker, eps, searches.smallest_eps(attack, self._own))
        return Method(attacker, eps, searches.evading(attack, evade) if evade else None)

    def _evaded(self, name: str, perturber: Plugin) -> Defence:
        defence = next(v.defences[name] for v in self.victims if name in v.defences)
        if not perturber.accepts("extra_loss"):
            raise TrompeError(
                f"the perturber {perturber.name} takes no extra loss, so it cannot evade"
            )
        if defence.plugin.traits.penalty is None:
            raise TrompeError(f"{name} has no differentiable `penalty`; evade it with --queries N")
        return defence

    def _require_unseen_layouts(self, planner: Plugin) -> None:
        """A plan that copies a layout passes, by construction, a check that holds the same one."""
        checks = (defence.plugin for victim in self.victims for defence in victim.defences.values())
        both = planner.traits.needs_layouts and any(check.traits.needs_layouts for check in checks)
        if both and (shared := self.known.shared_images(self.checked)):
            raise TrompeError(
                f"{planner.name} plans from {shared:,} of the layout check's own images; build two "
                "contexts with --part 1/2 and --part 2/2, and give one as the defender's context"
            )

    def pspm_conditions(self, perturber: Plugin, eps: Budget) -> dict[str, Any]:
        return {
            "surrogates": [source.name for source in self.sources],
            "fingerprints": sorted(source.fingerprint for source in self.sources),
            "perturber": perturber.describe(),
            "eps": eps,
        }


def as_annotated(scene: Scene, truth: Any) -> Scene:
    objects = [Object(o["label"], o["box"]) for o in truth if not o["ignore"]]
    return replace(scene, objects=tuple(objects[:MAX_PLANNED_OBJECTS]))


def _listed(given: Detectors) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def load_pair(
    planner: PluginLike | None, perturber: PluginLike, options: Mapping[str, Any], base: Path
) -> tuple[Plugin, Plugin]:
    """A planner and a perturber, each with those of the options that it takes. None is not set."""
    first, second = load_planner(planner, base), load_perturber(perturber, base)
    known = [*first.option_names, *second.option_names]
    for key in (key for key, value in options.items() if value is not None and key not in known):
        hint = suggestion(
            key, [*known, *Setup.method.__annotations__, *Setup.__init__.__annotations__]
        )
        raise TrompeError(f'neither {first.name} nor {second.name} has an option "{key}"{hint}')
    own = [{k: v for k, v in options.items() if k in p.option_names} for p in (first, second)]
    return load_planner(planner, base, **own[0]), load_perturber(perturber, base, **own[1])
