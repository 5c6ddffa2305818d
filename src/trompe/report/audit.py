"""An audit's page, in plain words: who can do what, and what to do about it."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from trompe.report.page import data_uri, write_page
from trompe.report.table import Table
from trompe.storage.privacy import readable_names
from trompe.studies.audit.protocol import LADDER, MODEL, PROBE_EPS, QUERIER, STRANGER
from trompe.studies.stats import Rate

Summary = Mapping[str, Any]
_MOST_LABELS, _MOST_EXAMPLES = 8, 2
_FEWEST_PROBED = 10
_ATTACKERS = {
    MODEL: "Someone with the model",
    QUERIER: "Someone who can only query it",
    STRANGER: "Someone with neither",
}


@cache
def _references() -> dict[str, Any]:
    """The audits of one detector on COCO's photographs, before and after hardening."""
    return json.loads((files("trompe.report") / "references.json").read_text("utf-8"))


def write_audit_report(folder: Path, summary: Summary) -> Path:
    name = summary["detector"]["name"]
    about = {"title": f"Can {readable_names([name])[name]} be fooled?", "summary": summary}
    if summary["version"] == 1:
        return write_page(folder / "report.html", "audit-1.html", **about, tables=_ladders(summary))
    return write_page(
        folder / "report.html",
        "audit.html",
        **about,
        warnings=warnings(summary),
        clean=clean_finding(summary),
        abilities=abilities(summary),
        chart=_chart(summary),
        ladder=_ladder(summary),
        labels=_labels(summary),
        remedies=_remedies(summary),
        examples=_examples(folder, summary),
        command=next_command(summary),
    )


def warnings(summary: Summary) -> list[str]:
    said = []
    if summary["doubts"]:
        said.append(
            f"Its gradient cannot be trusted: {'; '.join(summary['doubts'])}. The figures rest on "
            "attacks that need none, and an attacker who mends it will do more."
        )
    if summary["no_gradient"]:
        said.append(f"It was audited as a black box: {summary['no_gradient']}.")
    if lack := summary.get("weakened"):
        said.append(
            f"{lack.rstrip('.')}. So an attacker without the model can do more than is shown."
        )
    if not summary["dataset"]["annotated"]:
        said.append("There are no annotations, so its own clean reports stand in for them.")
    if summary["cut_short"]:
        said.append(
            "No photograph's attacks finished, so an attacker can do more than is shown. "
            "Run it again for more minutes."
        )
    elif not summary["curve"][1]["surviving"]["n"]:
        said.append("It found nothing in the attacked photographs, so there was nothing to attack.")
    if failed := summary["failed"]:
        said.append(
            f"{len(failed)} photographs failed and are left out: {next(iter(failed.values()))}"
        )
    return said


def clean_finding(summary: Summary) -> str:
    if not summary["dataset"]["annotated"] or not summary["clean_recall"]["n"]:
        return ""
    return f"On clean photographs its recall is {Rate.from_dict(summary['clean_recall'])}."


def abilities(summary: Summary) -> list[tuple[str, str]]:
    """For each attacker, a sentence."""
    rungs = summary["curve"][1:]
    if not rungs or not rungs[0]["surviving"]["n"]:
        return []
    lost = next((r for r in rungs if r["surviving"]["rate"] <= 0.5), rungs[-1])
    relabelled = next((r for r in rungs if (r["hit"]["rate"] or 0) >= 0.5), rungs[-1])
    hit = Rate.from_dict(relabelled["hit"])
    deed = (
        f" At ε = {relabelled['eps']} it mislabels the largest object in {hit.of_the} photographs."
    )
    said = dict.fromkeys(_ATTACKERS, "Not tested.")
    said[MODEL] = _survivors(lost["eps"], lost["surviving"]) + deed * bool(hit.n)
    probed = summary["probed"]
    few = f" That is from too few photographs to rely on: {probed}." * (probed < _FEWEST_PROBED)
    for name, surviving in summary["attackers"].items():
        if surviving and surviving["n"]:
            said[name] = _survivors(PROBE_EPS, surviving) + few
    limit = f" The limit is {summary['protocol']['queries']} queries a photograph."
    said[QUERIER] += limit * bool(probed)
    if not summary["gradient_trusted"]:
        said[MODEL] = (
            "Could not be tested, so assume the worst: an ordinary detector falls at ε = 1."
            if summary["no_gradient"]
            else f"Can do at least this. {said[MODEL]}"
        )
    if summary["no_gradient"] and hit.n:
        said[STRANGER] += deed
    return [(_ATTACKERS[name], text) for name, text in said.items()]


def _survivors(eps: int, stored: Mapping[str, Any]) -> str:
    return f"At ε = {eps} the detector keeps {Rate.from_dict(stored).of_the} objects it had found."


def next_command(summary: Summary) -> str:
    name = shlex.quote(summary["detector"]["name"])
    if summary["gradient_trusted"] is False:
        return f"trompe doctor --detector {name}"
    if summary["no_gradient"]:
        return f"trompe calibrate CLEAN_PHOTOGRAPHS --detector {name} --out guard.cal"
    suffix = Path(summary["detector"]["name"].partition(",")[0]).suffix
    out = f"hardened{suffix if suffix in ('.onnx', '.pt') else ''}"
    return f"trompe harden {shlex.quote(summary['dataset']['name'])} --detector {name} --out {out}"


def _chart(summary: Summary) -> str:
    from trompe.report.figures import recall_over_eps

    def points(curve: Any) -> list[float]:
        return [point["recall"] for point in curve]

    references = {f"reference: {name}": points(one) for name, one in _references().items()}
    intervals = [point["recall_interval"] for point in summary["curve"]]
    return str(recall_over_eps((0, *LADDER), points(summary["curve"]), intervals, references))


def _ladder(summary: Summary) -> Table:
    rows = [
        [
            point["eps"] or "clean",
            point["images"],
            *(f"{point[key]:.0%}" for key in ("recall", "precision", "ap50", "ap")),
            *(
                _without_size(point[key]) if point.get(key, {}).get("n") else ""
                for key in ("hit", "unnoticed")
            ),
        ]
        for point in summary["curve"]
    ]
    header = [
        "ε",
        "photographs",
        "recall",
        "precision",
        "AP50",
        "AP",
        "mislabelled",
        "unnoticed",
    ]
    shown = len(header) - 2 * (not any(row[-1] for row in rows))
    note = "Each photograph counts with the worst that any attack did to it within that ε."
    if shown == len(header):
        tried = (summary["curve"][-1][key]["n"] for key in ("hit", "unnoticed"))
        note += " Mislabelling was tried on {}, and getting it past the checks on {}.".format(
            *tried
        )
    return Table("The worst case", header[:shown], [row[:shown] for row in rows], note)


def _without_size(stored: Mapping[str, Any]) -> str:
    return str(Rate.from_dict(stored)).replace(f", n={stored['n']})", ")")


def _labels(summary: Summary) -> Table:
    rates = summary["recall_by_label"] if summary["dataset"]["annotated"] else {}
    names = sorted(rates, key=lambda name: (-rates[name]["n"], name))[:_MOST_LABELS]
    rows = [
        ["objects", *(rates[name]["n"] for name in names)],
        ["recall", *(f"{rates[name]['rate']:.0%}" for name in names)],
    ]
    note = "The commonest labels; summary.json has them all." * (len(rates) > len(names))
    return Table("Clean recall by label", ["", *names], rows if len(names) > 1 else [], note)


def _remedies(summary: Summary) -> Table:
    plain, hardened = _references().values()
    rows = [
        [
            "Harden it",
            f"On the reference, {hardened[1]['surviving']['rate']:.0%} of objects survive ε = 1, "
            f"up from {plain[1]['surviving']['rate']:.0%}. It stops no large ε.",
            f"On the reference, {1 - hardened[0]['ap50'] / plain[0]['ap50']:.0%} of clean AP50, "
            "and half an hour.",
        ]
    ] * bool(summary["protocol"]["gradient"])
    for key, title in (("context", "Check the context"), ("guard", "Put the guard in front")):
        if found := summary["defences"].get(key):
            evaded, alarms = (Rate.from_dict(found[name]) for name in ("evaded", "false_alarms"))
            buys = (
                f"Someone with the model who knows it gets past in {evaded} at ε = {LADDER[-1]}."
                if evaded.n
                else "Not tested against someone who knows it, so count on nothing."
            )
            rows.append([title, buys, f"False alarms on {alarms.of_the} clean photographs."])
    note = (
        f"The guard was calibrated on other, {summary['guard']} photographs."
        if summary["guard"]
        else "The guard was left out: there were too few photographs or minutes to calibrate it."
    )
    return Table("What a remedy would buy", ["remedy", "buys", "costs"], rows, note)


def _examples(folder: Path, summary: Summary) -> list[dict[str, str]]:
    """Successes first, and one of each kind if there is one."""
    ranked = sorted(
        summary["examples"], key=lambda one: not one["hit"] and one["found"] >= one["clean"]
    )
    firsts = {bool(one["target"]): one for one in reversed(ranked)}.values()
    cards = []
    for one in [*firsts, *(one for one in ranked if one not in firsts)][:_MOST_EXAMPLES]:
        deed = f"the objects found fall from {one['clean']:g} to {one['found']:g}"
        deed = f"the largest object becomes {one['target']}" if one["hit"] else deed
        with suppress(OSError):  # a summary may have been moved without its pictures
            paths = (
                folder / "examples" / Path(f"{one['stem']}-{k}.jpg").name
                for k in ("clean", "attacked")
            )
            before, after = (data_uri(path.read_bytes(), "image/jpeg") for path in paths)
            cards.append(
                {"before": before, "after": after, "caption": f"At ε = {one['eps']}, {deed}."}
            )
    return cards


def _ladders(summary: Summary) -> list[Table]:
    """Of format 1."""
    header = ["request", "method", "ε", "fooled", "recall"]
    return [
        Table(
            f"{part} (in full: trompe report on the folder {part})",
            header,
            [
                [
                    r["request"],
                    r["method"],
                    r["eps"],
                    *(Rate.from_dict(r[key]) for key in header[3:]),
                ]
                for r in study["ladder"]
            ],
        )
        for part, study in summary["studies"].items()
    ]
