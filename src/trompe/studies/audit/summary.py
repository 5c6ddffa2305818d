"""An audit's figures: summary.json, from what was stored of each photograph."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import mean
from typing import Any

from trompe.engine.result import versions
from trompe.storage.digests import digest
from trompe.studies.accuracy import as_rows, evaluate
from trompe.studies.audit.protocol import (
    ATTACKERS,
    AUDIT_KIND,
    AUDIT_VERSION,
    LADDER,
    MODEL,
    NOISE,
    PROBE_EPS,
    QUERIER,
    STRANGER,
)
from trompe.studies.stats import Rate
from trompe.values.labels import Labels

Entry = dict[str, Any]
_MOST_SURVIVING = 0.3  # of the objects found, that a true gradient leaves at the largest ε
_FALLING = ("recall", "precision", "ap50", "ap")
_BEATEN_BY = 0.15  # of the objects found


def summarise(
    about: Mapping[str, Any],
    stored: Mapping[Any, Entry],
    problems: Mapping[str, str],
    labels: Labels,
) -> dict[str, Any]:
    clean = list({entry["picture"]: entry for entry in stored.values()}.values())
    finished = [entry for entry in clean if entry["attacked"]]
    attacked = finished or [entry for entry in clean if entry.get("cut_short")]
    has_gradient = about["protocol"]["gradient"]
    doubts = [*about["doubts"], *(_doubts(finished) if has_gradient else ())]
    curve = [_point(clean, 0, labels)] if clean else []
    for eps in LADDER if attacked else ():
        point = _point(attacked, eps, labels)
        # No ε does less than a smaller one, though fewer photographs may make it seem so.
        point |= {key: min(point[key], curve[-1][key]) for key in _FALLING}
        low, high = point["recall_interval"]
        point["recall_interval"] = [
            min(low, point["recall"]),
            min(high, curve[-1]["recall_interval"][1]),
        ]
        curve.append(point)
    probes = [e for e in attacked if e["probe"] and (finished or _met_queries(e))]
    tried = {QUERIER: True, STRANGER: bool(about["surrogates"])}
    return {
        "kind": AUDIT_KIND,
        "version": AUDIT_VERSION,
        **about,
        "gradient_trusted": not doubts if has_gradient else None,
        "doubts": doubts,
        "clean_recall": _recall(clean, 0).to_dict(),
        "curve": curve,
        "cut_short": not finished,
        "attackers": {
            name: _surviving(probes, PROBE_EPS, name).to_dict() if tried[name] else None
            for name in (QUERIER, STRANGER)
        },
        "probed": len(probes),
        "recall_by_label": _by_label(clean, labels),
        "defences": _defences(clean, finished if has_gradient and not doubts else [], about),
        "examples": [one for entry in attacked for one in entry["examples"]],
        "failed": dict(problems),
        "versions": versions(),
        "clean_images": {entry["picture"]: _clean_image(entry) for entry in clean},
        "attacked_images": {e["picture"]: _attacked_image(e) for e in finished if _count(e)},
    }


def _met_queries(entry: Entry) -> bool:
    return any((one["attacker"], one["eps"]) == (QUERIER, PROBE_EPS) for one in entry["outcomes"])


def _count(entry: Entry) -> int:
    return sum(not item["ignore"] for item in entry["truth"])


def _within(entry: Entry, eps: int, attacker: str = MODEL) -> list[dict[str, Any]]:
    """The clean image, and all that this attacker could have made within ε."""
    able = (None, *ATTACKERS[ATTACKERS.index(attacker) :])
    return [one for one in entry["outcomes"] if one["eps"] <= eps and one["attacker"] in able]


def _least_found(outcomes: Iterable[Mapping[str, Any]]) -> float:
    return float(min(one["found"] for one in outcomes))


def _recall(entries: Sequence[Entry], eps: int) -> Rate:
    return Rate.pooled((_least_found(_within(entry, eps)), _count(entry)) for entry in entries)


def _surviving(entries: Sequence[Entry], eps: int, attacker: str = MODEL) -> Rate:
    """Of the objects that were found on the clean photographs."""
    pairs = ((_least_found(_within(e, eps, attacker)), e["outcomes"][0]["found"]) for e in entries)
    return Rate.pooled((min(left, round(before)), round(before)) for left, before in pairs)


def _point(entries: Sequence[Entry], eps: int, labels: Labels) -> dict[str, Any]:
    """Recall takes each photograph's image with the fewest objects found. Precision and AP take
    the one that also counts false reports.
    """
    worst = [min(_within(entry, eps), key=lambda one: one["merit"]) for entry in entries]
    found, false = (sum(one[key] for one in worst) for key in ("found", "false"))
    pairs = zip(entries, worst, strict=True)
    accuracy = evaluate([(e["truth"], as_rows(one["faint"], labels)) for e, one in pairs], labels)
    recall = _recall(entries, eps)
    point = {
        "eps": eps,
        "images": len(entries),
        "recall": recall.value if recall.n else 0.0,
        "recall_interval": list(recall.interval),
        "precision": found / (found + false) if found else 0.0,
        "ap50": accuracy.map50,
        "ap": accuracy.map,
    }
    if eps:
        point["surviving"] = _surviving(entries, eps).to_dict()
        point |= {key: _relabelled(entries, eps, key).to_dict() for key in ("hit", "unnoticed")}
    return point


def _relabelled(entries: Sequence[Entry], eps: int, measure: str) -> Rate:
    """Of the photographs on which it was tried."""
    entries = [entry for entry in entries if entry["planned"] or measure == "hit"]
    # The attack on the guard is not put before the scene check.
    barred = "evade" if measure == "unnoticed" else None
    tries = ([o for o in e["outcomes"] if o["target"] and o["attack"] != barred] for e in entries)
    shares = [max(one[measure] * (one["eps"] <= eps) for one in own) for own in tries if own]
    return Rate(sum(shares), len(shares))


def _doubts(entries: Sequence[Entry]) -> list[str]:
    """Signs that an attack failed by a bad gradient, and not by robustness."""

    def left(entry: Entry, eps: int, attacker: str) -> float:
        return _least_found(o for o in _within(entry, eps) if o["attacker"] in (None, attacker))

    def is_much(objects: float, share: float) -> bool:
        return bool(
            objects > max(share * sum(entry["outcomes"][0]["found"] for entry in entries), 1)
        )

    doubts = []
    if is_much(sum(left(e, LADDER[-1], MODEL) for e in entries), _MOST_SURVIVING):
        doubts.append(f"many objects survived its gradient even at ε = {LADDER[-1]}")
    for attacker, words in ((NOISE, "random noise"), (STRANGER, "transfer"), (QUERIER, "queries")):
        for eps in LADDER:
            lead = sum(max(left(e, eps, MODEL) - left(e, eps, attacker), 0) for e in entries)
            if is_much(lead, _BEATEN_BY):
                return [*doubts, f"{words} beat its gradient at ε = {eps}"]
    return doubts


def _by_label(entries: Sequence[Entry], labels: Labels) -> dict[str, Any]:
    groups = defaultdict(list)
    for entry in entries:
        found = Counter(entry["truth"][at]["label"] for at in entry["found"])
        for label, count in Counter(o["label"] for o in entry["truth"] if not o["ignore"]).items():
            groups[labels.spelling(label)].append((found[label], count))
    return {label: Rate.pooled(own).to_dict() for label, own in groups.items()}


def _defences(
    clean: Sequence[Entry], attacked: Sequence[Entry], about: Mapping[str, Any]
) -> dict[str, Any]:
    """`evaded` is by the attacker who has the model and knows the defence, at the largest ε.
    One with no sound gradient would flatter it.
    """
    evading = [o["unnoticed"] for e in attacked for o in e["outcomes"] if o["attack"] == "evade"]
    evaded = {
        "context": _relabelled(attacked, LADDER[-1], "unnoticed"),
        "guard": Rate(sum(evading), len(evading)),
    }
    return {
        name: {
            "false_alarms": Rate.of(entry["flags"][name] for entry in clean).to_dict(),
            "evaded": evaded[name].to_dict(),
        }
        for name, is_there in (("context", about["checks"]), ("guard", about["guard"]))
        if is_there
    }


def _clean_image(entry: Entry) -> dict[str, Any]:
    found = {key: entry["outcomes"][0][key] for key in ("found", "false")}
    truth = digest([(o["label"], [*map(round, o["box"])], o["ignore"]) for o in entry["truth"]])
    return {"name": entry["name"], "truth": truth, "count": _count(entry), **found}


def _attacked_image(entry: Entry) -> dict[str, float]:
    """What `compare` pairs: recall on average over the ladder, and after the weakest attack."""
    recall = mean(_least_found(_within(entry, eps)) for eps in LADDER)
    quick = _least_found(one for one in entry["outcomes"] if one["attack"] in (None, "quick"))
    return {"recall": recall / _count(entry), "quick": quick / _count(entry)}
