"""Everything that is written of a study: its page, tables, rows and attacked dataset."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice, product, zip_longest
from pathlib import Path
from typing import Any

from trompe.errors import TrompeError
from trompe.report import defences, rates, sentences
from trompe.report.attacks import clean_image
from trompe.report.figures import Chart, Curve, curves, rate_curve, smallest_eps_curve
from trompe.report.page import photograph, write_page
from trompe.report.rates import outcome, summary
from trompe.report.table import Table
from trompe.storage.digests import digest
from trompe.storage.files import write_atomically, write_json
from trompe.storage.privacy import readable_names, short_names, without_folders
from trompe.studies.accuracy import accuracies
from trompe.studies.coco import as_coco
from trompe.studies.folder import Row
from trompe.studies.results import Results, counts, fooled, grouped
from trompe.values.drawing import with_boxes
from trompe.values.images import Image, load_image
from trompe.values.scene import Scene

GALLERY_SIZE = 48


def write_study_files(results: Results) -> None:
    folder = results.folder.path
    results.write_rows()
    # Programs know these names, so they change only where they would show a folder outside.
    table = summary(shortened(results, lambda name: name != without_folders(name)).rows)
    write_atomically(folder / "summary.csv", table.csv())
    write_json(folder / "attacked.coco.json", as_coco(results))


def shortened(results: Results, wanted: Callable[[str], bool] | None = None) -> Results:
    """With names fit for a column's heading. `detector` keeps the victim's whole name.

    With `wanted`, only those names change, and they only lose their folders.
    """
    everything = [*results.rows, *results.clean]
    short = (short_names if wanted else readable_names)(
        victim["name"] for victim in results.manifest["victims"]
    )
    short |= short_names(row["method"] for row in results.rows)
    short |= short_names(name for row in everything for name in row.get("defences", ()))
    short = {name: one if not wanted or wanted(name) else name for name, one in short.items()}

    def renamed(row: Row) -> Row:
        findings = {short[name]: found for name, found in row.get("defences", {}).items()}
        names = {key: short[row[key]] for key in ("victim", "method") if key in row}
        return row | names | {"detector": row["victim"], "defences": findings}

    rows, clean = (list(map(renamed, part)) for part in (results.rows, results.clean))
    return replace(results, rows=rows, clean=clean)


def write_study_report(results: Results) -> Path:
    write_study_files(results)
    folder, results = results.folder.path, shortened(results)
    rows, published = results.rows, results.manifest["study"].get("published", ())
    main = {
        "unnoticed": rates.unnoticed(rows, results.clean),
        "fooled": rates.beside_published(rates.fooling_rates(rows), published),
        "loosely": rates.loosely_fooled(rows),
        "left": rates.objects_left(rows),
        "visibility": rates.visibility(rows),
        "followed": rates.plans_followed(rows),
    }
    guards = [defences.catches(results, equal=False), defences.catches(results, equal=True)]
    guards.append(defences.areas_under_curves(results))
    measures = ["unnoticed"] * bool(main["unnoticed"].rows) + ["fooled"]
    paired, accuracy = [rates.differences(rows, one) for one in measures], _accuracy(results)
    exported = [table for table in (*main.values(), *paired, *guards, accuracy) if table.rows]
    write_atomically(folder / "tables.md", "\n".join(table.markdown() for table in exported))
    latex = ["% These need \\usepackage{booktabs}.", *(table.latex() for table in exported)]
    write_atomically(folder / "tables.tex", "\n".join(latex))
    leading = (main[key].html() for key in ("unnoticed", "fooled") if main[key].rows)
    write_atomically(folder / "tables.html", leading)
    charts = {"curves": _budget_curves(rows, measures[0]), "roc": defences.roc_curves(results)}
    _save_charts(charts, folder / "figures")
    cards = gallery_cards(results, gallery_sample(rows))
    return write_page(
        folder / "report.html",
        "study.html",
        title=results.manifest["title"] or "Study report",
        manifest=results.manifest,
        finding=sentences.finding(results),
        notes=sentences.notes(results),
        strength=sentences.strength(results),
        cases=len(results.cases),
        requests=[request for (request,) in grouped(results.cases.values(), "group")],
        surrogates=list(
            readable_names([s["name"] for s in results.manifest["surrogates"]]).values()
        ),
        **main,
        measure=measures[0],
        **charts,
        paired=paired,
        outcomes=[rates.outcomes(rows), rates.problems(rows)],
        guards=guards,
        accuracy=accuracy,
        breakdowns=rates.breakdowns(rows),
        cards=cards,
        attacks=sum(bool(row["attacked"]) for row in rows),
        filters={
            key: sorted({card[key] for card in cards}, key=lambda v: (isinstance(v, str), v))
            for key in ("method", "eps", "victim", "outcome")
        },
    )


def _save_charts(charts: dict[str, list[Chart]], folder: Path) -> None:
    for kind, own in charts.items():
        for earlier in folder.glob(f"{kind}-[0-9]*.p[dn][fg]"):
            earlier.unlink()
        for (number, chart), suffix in product(enumerate(own, start=1), ("pdf", "png")):
            write_atomically(folder / f"{kind}-{number}.{suffix}", chart.encoded(suffix, 200))


def _accuracy(results: Results) -> Table:
    measured = accuracies(results)
    victims = {row["detector"]: row["victim"] for row in results.clean}
    lines, names = [], short_names(method for _, _, method, _ in measured)
    for request, method, eps in dict.fromkeys((r, m, e) for r, _, m, e in measured):
        found = (measured.get((request, victim, method, eps)) for victim in victims)
        cells = (
            f"{a.map * 100:.1f} / {a.map50 * 100:.1f} (n={a.images})" if a else "" for a in found
        )
        lines.append([request, names[method], "" if eps is None else eps, *cells])
    note = (
        "COCO's mAP in %, over IoU 0.5 to 0.95 / at IoU 0.5, against the annotations, on n images."
    )
    header = ["request", "images", "ε", *victims.values()]
    first = len({line[0] for line in lines}) == 1  # a lone request needs no column
    return Table("Accuracy", header[first:], [line[first:] for line in lines], note)


def _budget_curves(rows: Sequence[Row], measure: str) -> list[Chart]:
    figures, names_request = [], len(grouped(rows, "request")) > 1
    for (request, victim), group in grouped(filter(counts, rows), "request", "victim").items():
        fixed: dict[str, Curve] = {}
        smallest: dict[str, Curve] = {}
        for (method,), own in grouped(group, "method").items():
            cells = {eps: cell for (eps,), cell in grouped(own, "eps").items()}
            if searched := cells.pop("min", None):
                searches = [(row["eps_used"], row["fooled"]) for row in searched]
                smallest[method] = smallest_eps_curve(searches, max(searches)[0])
            if len(cells) > 1:
                fixed[method] = rate_curve(
                    sorted(cells), [fooled(cells[eps], measure) for eps in sorted(cells)]
                )
        title = f"{victim}\n{request}" if names_request else victim
        if fixed:
            figures.append(curves(title, fixed, "ε", measure))
        if smallest:
            figures.append(curves(title, smallest, "smallest ε, at most", "fooled", steps=True))
    return figures


def gallery_sample(rows: Iterable[Row], size: int = GALLERY_SIZE) -> list[Row]:
    """Drawn in turn from each method, ε, victim and outcome, so that every filter finds some."""
    shuffled = sorted(
        (row for row in rows if row["attacked"]),
        key=lambda r: (not r["hit"], digest(r["case"], r["method"], r["eps"], r["victim"])),
    )
    groups = grouped(shuffled, "method", "eps", "victim", "hit", "fooled").values()
    return list(islice(filter(None, chain.from_iterable(zip_longest(*groups))), size))


def gallery_cards(results: Results, chosen: list[Row], longest: int = 360) -> list[dict[str, Any]]:
    """In the order chosen. An attacked image that has been deleted is left out."""
    return [card for row in chosen if (card := _card(results, row, longest))]


def _card(results: Results, row: Row, longest: int) -> dict[str, Any] | None:
    def drawn(image: Image | None, rows: list[Row], key: str, value: str) -> str | None:
        scene = next((other["scene"] for other in rows if other.get(key) == value), None)
        if image is None or scene is None:
            return None
        return photograph(with_boxes(image, Scene.from_dict(scene), longest))

    ((case, rows, clean, _),) = results.whole([row["case"]])
    try:
        attacked = load_image(results.folder.path / row["attacked"])
    except TrompeError:
        return None
    original = clean_image(results.folder.path / case["image"], case["picture"])
    return row | {
        "name": case["image"].rpartition("/")[2],
        "outcome": "unnoticed" if row["unnoticed"] and len(row["defences"]) > 1 else outcome(row),
        "before": drawn(original, clean, "victim", row["detector"]),
        "after": drawn(attacked, rows, "scene_key", row["scene_key"]),
    }
