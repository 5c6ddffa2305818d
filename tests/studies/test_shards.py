import shutil

from studies.lab import PLANNER, ZQA, error_line, lines


def test_three_shards_merge_into_the_rows_of_a_plain_run(lab, cli, calls):
    settings = {"cases": 7, "methods": [ZQA, ZQA | {"planner": lab.own("planner", PLANNER)}]}
    plain, attacks = lab.run("plain", **settings), calls["attacks"]
    calls.clear()
    parts = [lab.run(f"shard{n}", f"{n}/3", **settings) for n in (1, 2, 3)]
    assert [len(rows) for rows in parts] == [6, 4, 4]
    assert calls["attacks"] == attacks

    shards = [lab.folder / f"shard{n}" for n in (1, 2, 3)]
    assert cli("report", *shards, "--out", lab.out, "--json").json[0]["missing_shards"] == []
    assert cli("report", *shards[::-1]).code == 0
    assert lab.rows() == lab.rows("shard3") == plain

    for shard in shards:
        shutil.rmtree(shard)
    calls.clear()
    assert lab.run(**settings) == plain
    assert not calls


def test_missing_shards_are_named_even_if_their_folders_were_never_made(lab, cli):
    lab.run("shard2", "2/3")
    result = cli("report", *(lab.folder / f"shard{n}" for n in (1, 2, 3)), "--json")
    assert (result.code, result.json[0]["missing_shards"]) == (0, ["1/3", "3/3"])
    assert "shard1 holds no study" in result.err
    assert "Missing shards: 1/3, 3/3" in (lab.folder / "shard2" / "report.html").read_text("utf-8")
    assert not (lab.folder / "shard1").exists()


def test_a_shard_with_no_cases_is_no_error(lab, cli):
    assert cli("study", lab.write(), "--out", lab.out, "--shard", "5/5").code == 0
    assert (lab.rows(), len(lines(lab.out / "cases.jsonl"))) == ([], 3)


def test_shards_of_different_studies_do_not_merge(lab, cli):
    rows = lab.run("first", "1/2")
    lab.run("second", "2/2", methods=[ZQA | {"steps": 1}])
    result = cli("report", lab.folder / "first", lab.folder / "second")
    assert "differ in settings, weights or images" in error_line(result)
    assert lab.rows("first") == rows


def test_folders_without_a_study_are_an_error(lab, cli):
    assert "holds no study" in error_line(cli("report", lab.folder / "a", lab.folder / "b"))
