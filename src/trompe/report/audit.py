"""An audit's one page, in plain words."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trompe.report.page import write_page
from trompe.report.sentences import check_strength
from trompe.report.study import gallery_cards, shortened, write_study_files
from trompe.report.table import Table
from trompe.storage.privacy import short_names
from trompe.studies.audit.doubts import doubts
from trompe.studies.audit.summary import OWN, REQUESTS, TRANSFER
from trompe.studies.folder import Folder
from trompe.studies.results import Results
from trompe.studies.stats import Rate

_MOST_LABELS = 8
_ATTACKERS = {
    OWN: "An attacker who has the model",
    TRANSFER: "An attacker who has only other detectors",
}
_DEEDS = {"relabel": "make it mislabel the largest object", "hide": "hide every object from it"}
_DEFENCES = {"clique": "context check", "guard": "guard"}


def write_audit_report(folder: Path, summary: Mapping[str, Any]) -> Path:
    results = [Results.read(Folder(folder / part)) for part in summary["studies"]]
    for one in results:
        write_study_files(one)
    name = summary["detector"]["name"]
    main = next(iter(summary["studies"].values()))
    check = main["defences"].get("clique")
    return write_page(
        folder / "report.html",
        "audit.html",
        title=f"Can {short_names([name])[name]} be fooled?",
        summary=summary,
        findings=findings(summary),
        ladders=[_ladder(part, study) for part, study in summary["studies"].items()],
        labels=_labels(main),
        defences=_defences(summary),
        strength=check
        and check_strength(
            *map(Rate.from_dict, (check["false_alarms"], main["single_plans_caught"]))
        ),
        cards=_examples(shortened(results[0])),
    )


def findings(summary: Mapping[str, Any]) -> list[str]:
    sentences = [
        f"On clean photographs it finds {_share(summary['clean_recall'])} of an image's objects."
    ]
    for part, study in summary["studies"].items():
        if not any(rung["fooled"]["n"] for rung in study["ladder"]):
            why = (
                "nothing was detected to attack"
                if study["not_attacked"]
                else "no case finished in time, so run it for more minutes"
            )
            sentences.append(f"{_ATTACKERS[part]} was not tested: {why}.")
            continue
        if part == OWN and (reasons := doubts(summary)):
            sentences.append(
                f"Its gradient cannot be trusted: {'; '.join(reasons)}. So the attacks that rest "
                "on it are no sign of robustness. Mend its differentiable path, or audit it "
                "through other detectors with --surrogate."
            )
            continue
        top = max(rung["eps"] for rung in study["ladder"])
        rates = {
            (r["request"], r["eps"]): r["hit"] for r in study["ladder"] if r["method"] == "attack"
        }
        deeds = [
            f"can {_DEEDS[request]} at ε = {eps}, in {_share(rates[request, eps])} of photographs"
            if (eps := study["median_eps"][request])
            else f"did not manage to {_DEEDS[request]} half of the time at any ε up to {top}"
            for request in REQUESTS
            if request in study["clean"]
        ]
        sentences.append(f"{_ATTACKERS[part]} {', and '.join(deeds)}.")
        if study["recall_under_attack"]["n"]:
            sentences[-1] += (
                f" Over all those attacks, recall is {_share(study['recall_under_attack'])}."
            )
    return sentences


def _share(stored: Mapping[str, Any]) -> str:
    return str(Rate.from_dict(stored)) if stored["n"] else "an unknown share"


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.0%}"


def _ladder(part: str, study: Mapping[str, Any]) -> Table:
    rungs = {(r["request"], r["method"], r["eps"]): r for r in study["ladder"]}

    def accuracy(one: Mapping[str, Any] | None) -> str:
        return f"{_percent(one['map'])} / {_percent(one['recall']['rate'])}" if one else ""

    def success(one: Mapping[str, Any] | None) -> object:
        return Rate.from_dict(one["hit"]) if one else ""

    clean = study["clean"]
    rows: list[list[Any]] = [
        ["clean", "", accuracy(clean.get("relabel")), "", accuracy(clean.get("hide")), "", ""]
    ]
    for eps in dict.fromkeys(eps for _, _, eps in rungs):
        attacks = [rungs.get((request, "attack", eps)) for request in REQUESTS]
        noise = rungs.get(("hide", "noise", eps))
        rows.append(
            [
                eps,
                *(f(one) for one in attacks for f in (success, accuracy)),
                success(noise),
                accuracy(noise),
            ]
        )
    header = [
        "ε",
        "mislabelled",
        "mAP / recall",
        "all hidden",
        "mAP / recall",
        "hidden by noise",
        "mAP / recall",
    ]
    note = (
        f"Of {study['cases']} cases, {study['not_attacked']} had nothing to attack "
        f"and {study['failed']} failed to run."
    )
    return Table(_ATTACKERS[part], header, rows if rungs else [], note)


def _labels(study: Mapping[str, Any]) -> Table:
    clean = study["clean"].get("relabel", {}).get("recall_by_label", {})
    names = sorted(clean, key=lambda name: (-clean[name]["n"], name))[:_MOST_LABELS]
    rungs = [r for r in study["ladder"] if r["method"] == "attack"]
    rows = [
        ["objects", *(clean[name]["n"] for name in names)],
        ["clean", *(_percent(clean[n]["rate"]) for n in names)],
    ]
    for rung in (r for r in rungs if r["eps"] in (rungs[0]["eps"], rungs[-1]["eps"])):
        shares = (rung["recall_by_label"].get(name, {}).get("rate") for name in names)
        rows.append([f"{rung['request']}, ε = {rung['eps']}", *map(_percent, shares)])
    note = "The commonest labels; summary.json has them all." if len(clean) > len(names) else ""
    return Table("Recall by label", ["", *names], rows if names else [], note)


def _defences(summary: Mapping[str, Any]) -> Table:
    rows = [
        [
            _DEFENCES[name] + (", transfer" if part == TRANSFER else ""),
            *(Rate.from_dict(one[k]) for k in ("false_alarms", *REQUESTS)),
        ]
        for part, study in summary["studies"].items()
        for name, one in study["defences"].items()
    ]
    note = "Of each case's faintest successful attack. These attackers did not know of the guard. "
    if summary["guard"]:
        note += f"It was calibrated on other, {summary['guard']} photographs."
    else:
        note += "It was left out: there were too few photographs or minutes to calibrate it."
    return Table(
        "What a defence would catch",
        ["defence", "false alarms", "mislabelling caught", "hiding caught"],
        rows,
        note,
    )


def _examples(results: Results) -> list[dict[str, Any]]:
    """Three different photographs, successes first, at the smallest ε that worked."""
    attacks = [row for row in results.rows if row["attacked"] and row["method"] == "attack"]
    chosen: dict[str, Any] = {}
    for request in (*REQUESTS, REQUESTS[0]):
        unused = [row for row in attacks if results.cases[row["case"]]["image"] not in chosen]
        if unused:
            row = min(
                unused, key=lambda row: (not row["hit"], row["request"] != request, row["eps"])
            )
            chosen[results.cases[row["case"]]["image"]] = row
    return gallery_cards(results, list(chosen.values()))
