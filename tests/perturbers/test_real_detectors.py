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


def test_transfer_moves_a_detector_that_gave_no_gradient(detectors, photograph):
    def best_zebra(image):
        return max(
            (
                o.score
                for o in detectors["yolov5"].detect(image, 0.001).objects
                if o.label == "zebra"
            ),
            default=0.001,
        )

    request = trompe.Request("zebra", "largest")
    result = trompe.attack(
        photograph,
        request,
        detectors["yolox"],
        detectors["yolov5"],
        planner="single",
        eps=30,
        effort=0.3,
    )
    assert result.settings["perturber"]["name"] == "transfer"
    assert best_zebra(result.image) > 30 * best_zebra(photograph)
