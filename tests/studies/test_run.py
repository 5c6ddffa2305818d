import csv

import numpy as np
from studies.lab import SINGLE, ZQA, lines, where

import trompe
from trompe.values.images import load_image


def test_every_method_sees_the_same_cases_and_every_victim_the_same_images(lab):
    rows = lab.run(victims=[lab.toy, lab.other], eps=[2, 10], methods=[ZQA, SINGLE])
    cases = [(case["image"], case["target"]) for case in lines(lab.out / "cases.jsonl")]
    assert len(set(cases)) == 3
    assert len(rows) == 3 * 2 * 2 * 2
    for method in ("zqa+pgd", "single+pgd"):
        for eps in (2, 10):
            own, other = (
                where(rows, method=method, eps=eps, victim=v) for v in (lab.toy, lab.other)
            )
            assert [(row["image"], row["target"]) for row in own] == cases
            assert [row["attacked"] for row in own] == [row["attacked"] for row in other]
    with (lab.out / "summary.csv").open(encoding="utf-8") as stream:
        summary = where(list(csv.DictReader(stream)), method="zqa+pgd", eps="10")
    assert [(cell["n"], cell["fooled"]) for cell in summary] == [("3", "3"), ("3", "0")]


def test_rows_tell_what_the_victim_reports_of_the_saved_image(lab):
    detector = trompe.load_detector(lab.toy)
    for row in lab.run(eps=[0, 10]):
        clean, attacked = (load_image(lab.out / row[key]) for key in ("image", "attacked"))
        assert np.abs(clean.astype(int) - attacked).max() == row["eps"]
        assert detector.detect(attacked).to_dict() == row["scene"]
        assert row["hit"] == (row["eps"] == 10)
