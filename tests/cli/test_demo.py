import json


def test_each_act_gets_past_one_more_check(cli, tmp_path):
    done = cli("demo", "--out", tmp_path, "--json")
    alone, zqa, ours = (record["verdicts"][0] for record in done.json)
    outcomes = [(one["hit"], one["fooled"], one["unnoticed"]) for one in (alone, zqa, ours)]
    assert outcomes == [(True, False, False), (True, True, False), (True, True, True)]
    assert '"spoon" and "zebra"' in alone["reason"]
    assert json.loads((tmp_path / "3-believable-scene.json").read_text())["verdicts"] == [ours]
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == 9
