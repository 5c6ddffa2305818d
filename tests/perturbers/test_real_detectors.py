import pytest

import trompe


@pytest.fixture(scope="module")
def detectors(data):
    files = {"yolox": "yolox_nano", "nanodet": "nanodet_m", "yolov5": "yolov5n"}
    return {
        family: trompe.load_detector(f"{family}:{data}/detectors/{name}.onnx")
        for family, name in files.items()
    }


@pytest.fixture(scope="module")
def photograph(data):
    return sorted((data / "coco/val2017").iterdir())[0]


def test_whitebox_carries_out_a_plan_on_two_families_at_once(detectors, photograph):
    pair = [detectors["yolox"], detectors["nanodet"]]
    result = trompe.attack(
        photograph, trompe.Request("zebra", "largest"), pair, planner="joint", steps=80
    )
    assert [(verdict.fooled, verdict.strays) for verdict in result.verdicts] == [(True, 0)] * 2


def test_without_the_whole_plan_it_stops_sooner_and_still_fools(detectors, photograph):
    request, detector = trompe.Request("zebra", "largest"), detectors["yolox"]
    whole, hasty = (
        trompe.attack(photograph, request, detector, planner="same", eps=4, whole=whole)
        for whole in (True, False)
    )
    assert (hasty.fooled, hasty.verdicts[0].strays) == (True, 0)
    assert hasty.steps < whole.steps


def test_transfer_shows_the_target_to_a_detector_that_gave_no_gradient(detectors, data):
    photograph = sorted((data / "coco/val2017").iterdir())[22]
    surrogates = [detectors["yolox"], detectors["nanodet"]]
    request = trompe.Request("elephant", "largest")
    result = trompe.attack(photograph, request, surrogates, detectors["yolov5"], eps=30, effort=0.3)
    assert (result.settings["perturber"]["name"], result.verdicts[0].appeared) == ("transfer", True)
