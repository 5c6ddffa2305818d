"""What reports say in words."""

from collections import defaultdict
from statistics import median

from trompe.report.rates import clear_leader, false_alarms
from trompe.studies.results import Results, counts, fooled, grouped
from trompe.studies.stats import FEWEST_FOR_A_PERCENTAGE, Rate


def finding(results: Results) -> str:
    """The study in a sentence: for each victim, the attack that fooled it most."""
    parts, names_request = [], len(grouped(results.rows, "request")) > 1
    held = {surrogate["weights"] for surrogate in results.manifest["surrogates"]}
    known = {victim["name"] for victim in results.manifest["victims"] if victim["weights"] in held}
    for (victim,), group in grouped(filter(counts, results.rows), "victim").items():
        subject = f"{victim}, a surrogate," if group[0]["detector"] in known else victim
        cells = grouped(group, "request", "method", "eps")
        is_defended = len(group[0]["defences"]) > 1
        # An attack that a check notices still shows the detector itself to be weak.
        for measure in ("unnoticed", "fooled", "hit")[not is_defended :]:
            (request, method, eps), best = max(
                cells.items(), key=lambda c: fooled(c[1], measure).value
            )
            if (rate := fooled(best, measure)).successes:
                break
        else:
            parts.append(f"{subject} was never fooled")
            continue
        used = median(row["eps_used"] for row in best if row[measure])
        budget = f"a median smallest ε of {used:g}" if eps == "min" else f"ε = {eps}"
        rivals = {key: cell for key, cell in cells.items() if (key[0], key[2]) == (request, eps)}
        leads = clear_leader(rivals, measure) is not None
        most, asked = "most " * leads, f" for {request}" * names_request
        tie = " (no method is clearly the best)" * (len(rivals) > 1 and not leads)
        share = f" ({rate.value:.0%})" * (rate.n >= FEWEST_FOR_A_PERCENTAGE)
        how = {"unnoticed": "fooled unnoticed", "fooled": "fooled", "hit": "misled"}[measure]
        alarms = false_alarms(results.clean, victim)
        checks = f", with false alarms on {alarms.successes} of {alarms.n} clean images"
        if measure != "unnoticed":
            checks = ", though a check noticed every time" * (is_defended or measure == "hit")
        parts.append(
            f"{subject} was {how} {most}by {method} at {budget}{asked}, "
            f"in {rate.successes} of {rate.n} cases{share}{checks}{tie}"
        )
    return "; ".join(parts) + "." if parts else "No attack counts towards a rate yet."


def strength(results: Results) -> list[str]:
    done = (row for row in results.rows if row["status"] == "done")
    singles = Rate.of({row["case"]: row["single_flagged"] for row in done}.values())
    victims = defaultdict(list)
    for (victim,), clean in grouped(results.clean, "victim").items():
        alarms = {row["picture"]: row["defences"]["clique"]["flagged"] for row in clean}
        victims[check_strength(Rate.of(alarms.values()), singles)].append(victim)
    return [f"{', '.join(names)}: {text}" for text, names in victims.items() if text]


def notes(results: Results) -> list[str]:
    found, total = [], len(results.cases)
    if results.unfinished:
        shards = ", ".join(results.missing_shards)
        missing = shards and f" Missing shards: {shards}."
        found.append(f"{len(results.unfinished)} of {total} cases have no results yet.{missing}")
    if failed := {row["case"] for row in results.failures}:
        found.append(f"{len(failed)} of {total} cases failed; running again retries them.")
    return [*found, *results.manifest["notes"]]


def check_strength(false_alarms: Rate, single_caught: Rate) -> str:
    """A fooling rate means little unless the check catches something, and spares clean images."""
    if not single_caught.n:
        return ""
    text = (
        f"The clique check flags {false_alarms.of_the} clean images, and would catch "
        f"{single_caught.of_the} plans that change only what was asked."
    )
    if not single_caught.successes:
        text += " It catches none of those here, so getting past it shows nothing."
    return text
