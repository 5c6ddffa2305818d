import json


def test_the_lone_change_is_caught_and_the_planned_scene_gets_through(cli, tmp_path, monkeypatch):
    # The real DETR, at a size that takes seconds.
    monkeypatch.setattr("trompe.cli.demo.DETECTOR", "hf:facebook/detr-resnet-50,size=400")
    done = cli("demo", "--out", tmp_path, "--json")
    alone, planned = (record["verdicts"][0] for record in done.json)
    assert (alone["hit"], alone["fooled"], planned["fooled"]) == (True, False, True)
    assert '"spoon" and "zebra"' in alone["reason"]
    assert json.loads((tmp_path / "2-planned-scene.json").read_text())["verdicts"] == [planned]
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == 6
