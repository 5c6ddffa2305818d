import csv
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt
from studies.lab import where

from trompe.report import defences, rates
from trompe.report.rates import summary
from trompe.report.sentences import finding
from trompe.report.study import gallery_sample
from trompe.storage.privacy import readable_names, without_folders
from trompe.studies.stats import Rate


def row(case, method="a", hit=True, flagged=False, score=0.0, **changes):
    found = {"flagged": flagged, "score": score}
    return {
        "case": case,
        "picture": case,
        "image": case,
        "request": "r",
        "method": method,
        "eps": 10,
        "victim": "v",
        "status": "done",
        "already_met": False,
        "hit": hit,
        "fooled": hit and not flagged,
        "unnoticed": hit and not flagged,
        "attacked": "image.png",
        "defences": {"clique": found},
    } | changes


def test_every_case_has_one_outcome_and_only_fair_tries_are_in_the_rate():
    rows = [
        row(1),
        row(2, hit=False),
        row(3, flagged=True),
        row(4, already_met=True, fooled=False),
        row(5, hit=False, status="unattackable"),
        row(6, hit=False, status="failed"),
    ]
    assert rates.outcomes(rows).rows == [["a", 10, "v", 1, 1, 1, 1, 1, 1, "clique 1"]]
    assert str(rates.fooling_rates(rows).rows[0][-1]) == "1 of 3"


def test_an_attack_is_unnoticed_only_if_it_fools_and_no_defence_flags_it():
    def guarded(case, alarm, **changes):
        plain = row(case, **changes)
        findings = plain["defences"] | {"guard": {"flagged": alarm}}
        return plain | {"defences": findings, "unnoticed": plain["fooled"] and not alarm}

    rows = [guarded(1, False), guarded(2, True), guarded(3, False, hit=False)]
    clean = [guarded(1, True), guarded(1, True), guarded(2, False), guarded(3, False, flagged=True)]
    (*_, rate), (*_, alarms) = rates.unnoticed(
        [*rows, guarded(4, False, already_met=True)], clean
    ).rows
    assert (rate.successes, rate.n, alarms.successes, alarms.n) == (1, 3, 2, 3)
    assert rates.unnoticed([row(1)], [row(1)]).rows == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {},
            "was fooled unnoticed by a at ε = 10, in 1 of 1 cases, with false alarms on 0",
        ),
        ({"unnoticed": False}, "was fooled by a at ε = 10, in 1 of 1 cases, though a check"),
        ({"flagged": True}, "was misled by a at ε = 10, in 1 of 1 cases, though a check"),
        ({"hit": False}, "was never fooled"),
    ],
)
def test_a_detector_that_gives_way_is_never_called_unfooled(changes, words):
    checks = {"defences": dict.fromkeys(["clique", "scene"], row(1)["defences"]["clique"])}
    rows = [row(1, **changes, **checks, detector="v", eps_used=10)]
    manifest = {"surrogates": [], "victims": []}
    assert words in finding(SimpleNamespace(rows=rows, clean=[row(1, **checks)], manifest=manifest))


def test_the_area_under_the_curve_counts_pairs_and_half_of_ties():
    clean, hits = ([row(at, score=s) for at, s in enumerate(one)] for one in ((1, 3), (3, 4, 0, 2)))
    ((*_, area),) = defences.areas_under_curves(SimpleNamespace(clean=clean, rows=hits)).rows
    assert area == f"{(1.5 + 2 + 0 + 1) / 8:.2f}"


def test_methods_are_compared_on_the_cases_that_both_have():
    rows = [row(case, "a", hit=case < 5) for case in range(30)]
    rows += [row(case, "b", hit=case < 15) for case in range(20)]
    ((*_, methods, gap, clear),) = rates.differences(rows).rows
    assert (methods, gap.value, gap.n, clear) == ("b − a", 0.5, 20, "yes")


def test_defences_are_compared_at_equal_false_alarms():
    clean = [row(score, score=score) for score in range(40)]
    hits = [row(score, score=score, flagged=True) for score in (10, 37, 37.5, 50)]
    results = SimpleNamespace(clean=clean, rows=[*hits, row(0, hit=False, score=99)])
    as_decided, equal = (
        [line[-1].value for line in defences.catches(results, e).rows] for e in (False, True)
    )
    assert (as_decided, equal) == ([0, 1], [0.05, 0.5])


def test_a_roc_curve_runs_through_every_threshold(monkeypatch):
    monkeypatch.setattr(
        defences, "curves", lambda title, lines, *_, **__: lines["AUC 0.75: clique"]
    )
    clean, hits = ([row(score, score=score) for score in scores] for scores in ((1, 3), (2, 4)))
    ((alarms, caught, _),) = defences.roc_curves(SimpleNamespace(clean=clean, rows=hits))
    assert (alarms, caught) == ([0, 0, 50, 50, 100], [0, 0.5, 0.5, 1, 1])


def test_a_large_gallery_is_sampled_and_keeps_the_rare_outcome():
    rows = [row(case, hit=case == 700) for case in range(1000)]
    chosen = gallery_sample(rows, 10)
    assert (len(chosen), sum(row["fooled"] for row in chosen)) == (10, 1)


def test_the_summary_counts_the_rows(studied):
    rows = [row | {"victim": without_folders(row["victim"])} for row in studied.rows()]
    with (studied.out / "summary.csv").open(encoding="utf-8") as stream:
        cells = list(csv.DictReader(stream))
    assert len(cells) == 8
    for cell in cells:
        own = where(rows, method=cell["method"], eps=int(cell["eps"]), victim=cell["victim"])
        assert float(cell["rate"]) == pytest.approx(sum(row["fooled"] for row in own) / 8)
        assert float(cell["low"]) <= float(cell["rate"]) <= float(cell["high"])


def test_a_cell_in_which_nothing_counts_has_no_rate():
    table = summary([row(1, hit=False, status="failed")])
    cell = dict(zip(table.header, table.rows[0], strict=True))
    assert (cell["cases"], cell["n"], cell["rate"], cell["low"]) == (1, 0, None, 0)


def test_names_stay_text_in_csv(hostile):
    with (hostile.out / "summary.csv").open(encoding="utf-8") as stream:
        cells = list(csv.DictReader(stream))
    script, formula, tex = hostile.labels
    assert {cell["method"] for cell in cells} == {script, f"'{formula}", tex}
    assert not any(value.startswith("=") for cell in cells for value in cell.values())


def test_names_stay_text_in_markdown(hostile):
    tokens = MarkdownIt().enable("table").parse((hostile.out / "tables.md").read_text("utf-8"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {"text"}
    assert set(hostile.labels) <= {token.content for token in inline}


def test_names_stay_text_in_latex(hostile):
    text = (hostile.out / "tables.tex").read_text("ascii")
    assert r"\$x\_\{1\}\textbackslash{}input\textbar{}\&" in text
    assert "<" not in text and r"\input" not in text
    tables = re.findall(
        r"\\begin\{tabular\}\{(\w+)\}\\toprule\n(.*?)\n\\bottomrule\\end", text, re.DOTALL
    )
    assert tables
    for columns, body in tables:
        assert {line.count(" & ") for line in body.splitlines()} == {len(columns) - 1}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no LaTeX here")
def test_the_tables_compile(hostile, studied, tmp_path):
    for lab in (hostile, studied):
        body = (lab.out / "tables.tex").read_text("utf-8")
        preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", "utf-8")
        command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
        )
        assert done.returncode == 0, done.stdout[-600:]
    assert {path.name for path in (studied.out / "figures").glob("curves-1.*")} == {
        "curves-1.pdf",
        "curves-1.png",
    }


@pytest.mark.parametrize(("successes", "is_clear"), [(28, True), (17, False)])
def test_only_a_clear_lead_is_bold_or_named(successes, is_clear):
    rows = [row(case, "a", hit=case >= 15) for case in range(30)]
    rows += [row(case, "b", hit=case < successes) for case in range(30)]
    text = rates.fooling_rates(rows).latex()
    assert (r"\textbf{93\%" in text, text.count("textbf"), text.count("n=30")) == (
        is_clear,
        is_clear,
        1,
    )
    assert r"\label{tab:fooled}" in text
    named = [one | {"detector": "v", "eps_used": 10} for one in rows]
    said = finding(
        SimpleNamespace(rows=named, clean=[], manifest={"surrogates": [], "victims": []})
    )
    assert ("most by b" in said, "no method is clearly" in said) == (is_clear, not is_clear)


def test_cases_that_share_a_photograph_are_worth_less():
    alone = [row(case, hit=case % 10 < 5) for case in range(100)]
    shared = [one | {"image": one["case"] % 10} for one in alone]
    ((*_, narrow),), ((*_, wide),) = (rates.fooling_rates(rows).rows for rows in (alone, shared))
    assert (narrow.interval, wide.interval) == (Rate(50, 100).interval, Rate(5, 10).interval)


def test_few_clean_images_set_no_false_alarm_rate():
    results = SimpleNamespace(clean=[row(at) for at in range(10)], rows=[row(1)])
    assert defences.catches(results, equal=True).rows == []


def test_a_long_table_of_differences_keeps_the_clear_ones():
    rows = [row(case, name, hit=name == "g") for name in "abcdefg" for case in range(20)]
    table = rates.differences(rows)
    assert ([line[-3][0] for line in table.rows], "Of 21" in table.note) == (["g"] * 6, True)


def test_published_figures_stand_beside_ours():
    published = [{"source": "Paper", "method": "b", "eps": 10, "fooled": 65.2}]
    table = rates.beside_published(rates.fooling_rates([row(1), row(1, "b")]), published)
    assert (table.header[-1], [line[-1] for line in table.rows]) == ("Paper", ["", "65.2%"])


def test_detectors_get_readable_names():
    names = [
        "yolox:a/nano.onnx,preprocess=python:mine.py:median",
        "hf:owner/detr",
        "yolox:b.onnx,name=ours",
    ]
    alike = ["yolov8:old/best.onnx", "yolov8:new/best.onnx"]
    assert [*readable_names(names + alike).values()] == ["nano (median)", "detr", "ours", *alike]
