"""The search behind `joint`: the cheapest changes after which a scene model finds nothing odd.

It is a local search from a few starts. The model proposes the moves and scores the outcomes, many
at a time. It ends after a number of questions to the model, so its result never depends on a clock.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trompe.context import Context
from trompe.context.scene_model import SceneModel, in_shares, questions_about
from trompe.context.scene_network import ABSENT, MOST_OBJECTS, Questions, Singles
from trompe.planners.cliques import LabelGraph
from trompe.planners.start import barred_labels
from trompe.storage.digests import generator
from trompe.values.boxes import Floats, Ints, as_box, iou, paired_iou, to_centres, to_corners
from trompe.values.plan import MATCH_IOU, Plan, PlannedObject

# Costs, where a change of label is from 1 to about 1.5.
_HIDING, _ADDING, _RESHAPING = 2.0, 2.0, 2.0
_A_NAT_TOO_ODD = 4.0
_A_NAT_TOO_RARE, _MOST_FOR_RARITY = 0.8, 3.0
_RISK, _FORBIDDEN = 4.0, 100.0
_FAMILIAR = -4.0  # the least familiarity at which a layout check seldom objects

_LOYALTIES = (30.0, 4.0, 1.5)  # of each start: what keeping its label is worth to a helper, in nats
_PAIRS_AT_ONCE = 4_000_000  # of objects, which bounds memory in a crowd
_MOST_ADDED = 2
_HELPERS_AT_ONCE = 8
_LABELS_TRIED = 3
_PLACES_DRAWN, _ADDITIONS_TRIED = 96, 8
_SHORTEST_ADDED, _LONGEST_ADDED = 0.1, 0.9  # sides, in shares of the image
_MERGED_IOU = 0.45  # from here, a detector reports two boxes of one label as one
_KEPT_IOU = 0.5  # of a reshaped box with the object's own
_STRETCHES = np.array(
    [
        (0.72, 0.72),
        (1.38, 1.38),
        (0.55, 1),
        (1, 0.55),
        (1.8, 1),
        (1, 1.8),
        (0.72, 1.38),
        (1.38, 0.72),
    ]
)


class Draft(NamedTuple):
    """A scene in the making: the plan's objects, and then room for those that may be added."""

    labels: Ints
    boxes: Singles

    def changed(self, at: int, label: int, box: Singles | None = None) -> "Draft":
        labels, boxes = self.labels.copy(), self.boxes.copy()
        labels[at] = label
        if box is not None:
            boxes[at] = box
        return Draft(labels, boxes)


class Outcome(NamedTuple):
    cost: float  # of the changes, and of all that is still amiss
    score: float
    draft: Draft
    surprises: Floats


class SceneSearch:
    """`costs` is [objects, labels], for each of the plan's objects to take each label."""

    def __init__(
        self,
        plan: Plan,
        context: Context,
        model: SceneModel,
        costs: Floats,
        margin: int,
        goal: float,
    ) -> None:
        self.plan, self.context, self.model, self.goal = plan, context, model, goal
        self.victims, self.helpers = np.array(plan.victims), np.array(plan.helpers, dtype=np.int64)
        spare = np.zeros((_MOST_ADDED, 4))
        boxes, self.aspect = in_shares(np.r_[plan.boxes, spare], plan.width, plan.height)
        labels = [*context.labels.positions(plan.labels), *[ABSENT] * _MOST_ADDED]
        self.start = Draft(np.array(labels), boxes)
        were = [context.labels.position(o.was) if o.was else ABSENT for o in plan.objects]
        self.were = np.array(were + [ABSENT] * _MOST_ADDED)
        # Two more columns, so that ABSENT, which is −2, indexes the cost of being absent.
        self.costs = np.full((len(labels), len(context.labels) + 2), _ADDING)
        self.costs[: len(costs), :ABSENT] = costs
        self.costs[:, ABSENT] = np.where(self.start.labels == ABSENT, 0, _HIDING)

        self.strict = context.at(context.cooccurrence.eta + margin)
        thin, unseen = ~self.strict.cooccurrence.allowed, ~context.cooccurrence.allowed
        self.pair_costs = np.where(unseen, _FORBIDDEN, _RISK * thin)
        self.open = np.ones(len(context.labels), dtype=bool)
        self.open[context.labels.positions(barred_labels(plan))] = False
        self.fitting = self.open & ~thin[self.start.labels[self.victims]].any(axis=0)
        self.beside_victims = self._chances_beside_victims(boxes)
        self.questions = 0
        self._known: dict[bytes, Outcome] = {}

    def best(self, questions: int) -> Outcome:
        starts = sorted(self._outcomes(list(self._starts())), key=lambda found: found.cost)
        best, additions = starts[0], self._additions()
        for found in starts:
            while self.questions < questions:
                size, moves = len(found.draft.labels), self._moves(found, additions)
                room = min((questions - self.questions) // size, _PAIRS_AT_ONCE // size**2) + 1
                # What its changes alone cost is a bound, which spares most of the questions.
                hopeful = [move for move in moves if self._effort(move) < found.cost][:room]
                better = min(self._outcomes(hopeful), key=lambda one: one.cost, default=found)
                if better.cost >= found.cost:
                    break
                found = better
            best = min(best, found, key=lambda one: one.cost)
        return best

    def plan_of(self, draft: Draft) -> Plan:
        names, plan = self.context.labels, self.plan
        pixels = draft.boxes * np.array([plan.width, plan.height] * 2, dtype=np.float64)
        objects = []
        for at, label in enumerate(draft.labels):
            name = None if label == ABSENT else names[label]
            if at >= len(plan.objects):
                if name:
                    objects.append(PlannedObject(name, as_box(pixels[at]), 1.0, None, "helper"))
                continue
            item = plan.objects[at]
            if (draft.boxes[at] != self.start.boxes[at]).any():
                item = replace(
                    item, box=as_box(pixels[at]), clean_box=item.box if item.was else None
                )
            objects.append(item if label == self.start.labels[at] else replace(item, label=name))
        return replace(plan, objects=tuple(objects))

    def _starts(self) -> Iterator[Draft]:
        """Cliques in which ever more helpers take the label that suits the victim objects."""
        names, own = self.context.labels, self.start.labels[self.helpers, None]
        settled = [names[at] for at in self.start.labels[self.victims]]
        graph = LabelGraph(self.strict, settled, barred_labels(self.plan))
        choices = np.array(names.positions(graph.names), dtype=np.int64)
        for loyalty in _LOYALTIES if len(choices) else ():
            gains = self.beside_victims[self.helpers][:, choices] + loyalty * (choices == own)
            labels = self.start.labels.copy()
            labels[self.helpers] = choices[graph.label_in_turn(list(np.argsort(-gains, axis=1)))]
            yield Draft(labels, self.start.boxes)
        alone = self.start.labels.copy()
        alone[self.helpers] = ABSENT
        yield Draft(alone, self.start.boxes)

    def _moves(self, found: Outcome, additions: list[tuple[int, Singles]]) -> Iterator[Draft]:
        draft = found.draft
        oddest = int(self.victims[found.surprises[self.victims].argmax()])
        for box in self._shapes(oddest):
            yield draft.changed(oddest, draft.labels[oddest], box)
        spare = range(len(self.plan.objects), len(draft.labels))
        for at in [at for at in spare if draft.labels[at] == ABSENT][:1]:
            yield from (draft.changed(at, label, box) for label, box in additions)
        yield from (draft.changed(at, ABSENT) for at in spare)
        if not len(helpers := self._worth_a_look(found, oddest)):
            return
        asked = questions_about(
            0 * helpers, helpers, draft.labels[None], draft.boxes[None], self.aspect
        )
        for at, chances in zip(helpers, self.model.log_chances(asked), strict=True):
            own = self.start.labels[at]
            tried = {ABSENT, *self._likeliest(chances), *self._likeliest(self.beside_victims[at])}
            for label in sorted(tried | {own} if self.open[own] else tried):
                yield draft.changed(at, label)

    def _worth_a_look(self, found: Outcome, victim: int) -> Ints:
        """In a crowd: the helpers that are oddest, nearest the victim object, or changed."""
        draft = found.draft
        apart = abs(draft.boxes - draft.boxes[victim]).sum(axis=1)
        interest = found.surprises - 4 * apart + 2 * (draft.labels != self.start.labels)
        return self.helpers[np.argsort(-interest[self.helpers])[:_HELPERS_AT_ONCE]]

    def _likeliest(self, chances: Floats) -> list[int]:
        order = np.argsort(-chances)
        return order[self.fitting[order]][:_LABELS_TRIED].tolist()

    def _shapes(self, at: int) -> Singles:
        """The object's own box, and others about its centre that are still the same object."""
        own = self.start.boxes[at]
        centres = to_centres(own[None].astype(np.float64)) * np.c_[_STRETCHES**0, _STRETCHES]
        boxes = to_corners(centres).clip(0, 1)
        return np.r_[own[None], boxes[iou(own, boxes)[0] >= _KEPT_IOU].astype(np.float32)]

    def _additions(self) -> list[tuple[int, Singles]]:
        """The new objects, in free places, that make the best company for the victim objects."""
        rng = generator(0, "additions")
        sides = np.exp(
            rng.uniform(np.log(_SHORTEST_ADDED), np.log(_LONGEST_ADDED), (_PLACES_DRAWN, 2))
        )
        corners = rng.uniform(-0.05, 1.05 - sides)
        boxes = np.c_[corners, corners + sides].clip(0, 1).astype(np.float32)
        boxes = boxes[iou(boxes, self.start.boxes).max(axis=1) < MATCH_IOU]
        if not len(boxes) or not self.fitting.any():
            return []
        chances = np.where(self.fitting, self._chances_beside_victims(boxes), -np.inf)
        labels = np.argsort(-chances, axis=1)[:, : min(_LABELS_TRIED, self.fitting.sum())].T.ravel()
        boxes = np.tile(boxes, (len(labels) // len(boxes), 1))
        few = self.victims[:_HELPERS_AT_ONCE]
        company = np.tile(self.start.boxes[few], (len(labels), 1, 1))
        trials = (
            np.c_[labels, np.tile(self.start.labels[few], (len(labels), 1))],
            np.concatenate([boxes[:, None], company], axis=1),
        )
        scores = self.model.surprises(*trials, self.aspect.repeat(len(labels))).scores
        self.questions += trials[0].size
        order = np.lexsort((scores, self._unnatural(*trials, scores)))
        # Two places for a label at most, so that there is a choice of labels.
        earlier = np.tril(labels[order, None] == labels[order], k=-1).sum(axis=1)
        return [(labels[at], boxes[at]) for at in order[earlier < 2][:_ADDITIONS_TRIED]]

    def _chances_beside_victims(self, boxes: Singles) -> Floats:
        few, times = self.victims[: MOST_OBJECTS - 1], len(boxes)
        company = np.tile(self.start.boxes[few], (times, 1, 1))
        labels = np.tile(self.start.labels[few], (times, 1))
        return self.model.log_chances(Questions(boxes, self.aspect.repeat(times), company, labels))

    def _outcomes(self, drafts: list[Draft]) -> list[Outcome]:
        keyed = {d.labels.tobytes() + d.boxes[d.labels != ABSENT].tobytes(): d for d in drafts}
        if new := {key: draft for key, draft in keyed.items() if key not in self._known}:
            labels, boxes = (np.stack(part) for part in zip(*new.values(), strict=True))
            found = self.model.surprises(labels, boxes, self.aspect.repeat(len(new)))
            self.questions += labels.size
            scores = found.scores
            amiss = self._faults(labels, boxes) + self._unnatural(labels, boxes, scores)
            for row, (key, draft) in enumerate(new.items()):
                cost = float(self._effort(draft) + amiss[row])
                self._known[key] = Outcome(cost, float(scores[row]), draft, found.in_company[row])
        return [self._known[key] for key in keyed]

    def _effort(self, draft: Draft) -> float:
        reshaped = (draft.boxes[self.victims] != self.start.boxes[self.victims]).any(axis=1).sum()
        return self.costs[np.arange(len(draft.labels)), draft.labels].sum() + _RESHAPING * reshaped

    def _unnatural(self, labels: Ints, boxes: Singles, scores: Floats) -> Floats:
        """For each draft: what the scene check and the layout check would object to.

        The latter asks for little more than one object that real images often have just there.
        Its familiarity is the log of such boxes an image, for a unit of log size and of shift.
        """
        context, familiarity = self.context, np.full(labels.shape, -np.inf)
        for label in np.unique(labels[labels != ABSENT]):
            centres = to_centres(boxes[labels == label].astype(np.float64))
            weight = context.box_counts[label] / context.image_count * centres[:, 2:].prod(1) ** 2
            density = context.placement.log_density(context.labels[label], centres)
            familiarity[labels == label] = density + np.log(weight + 1e-30)
        rarity = _A_NAT_TOO_RARE * (_FAMILIAR - np.logaddexp.reduce(familiarity, axis=1))
        return _A_NAT_TOO_ODD * (scores - self.goal).clip(0) + rarity.clip(0, _MOST_FOR_RARITY)

    def _faults(self, labels: Ints, boxes: Singles) -> Floats:
        """For each draft: what the clique check, the detector or the verdict would object to."""
        present = labels != ABSENT
        pairs = np.triu(present[:, :, None] & present[:, None], k=1)
        known = labels.clip(0)
        costs = (self.pair_costs[known[:, :, None], known[:, None]] * pairs).sum(axis=(1, 2))
        changed = labels != self.were
        alike = (labels[:, :, None] == labels[:, None]) & (changed[:, :, None] | changed[:, None])
        merged = pairs & alike & (paired_iou(boxes[:, :, None], boxes[:, None]) > _MERGED_IOU)
        costs += _RISK * merged.sum(axis=(1, 2))
        if self.plan.request.kind == "R1":
            # The object's old label must not seem to be reported still.
            victim = self.victims[0]
            own = self.start.boxes[victim]
            close = paired_iou(own, boxes) > np.where(changed, 0, _KEPT_IOU)
            close[:, victim] = False
            costs += _RISK * (close & (labels == self.were[victim])).sum(axis=1)
        return costs
