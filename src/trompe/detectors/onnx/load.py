"""The loaders of the ONNX families."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from trompe.detectors.base import Detector, Side
from trompe.detectors.hardware import Hardware
from trompe.detectors.onnx import families
from trompe.errors import needs_extra


def _loader(family: families.Family) -> Callable[..., Detector]:
    def load(
        source: str,
        base: Path,
        hardware: Hardware,
        labels: list[str] | None,
        *,
        size: Side | None = None,
        nms: Annotated[float, Field(ge=0, le=1)] | None = None,
        agnostic: bool = False,
    ) -> Detector:
        with needs_extra("onnx", f"a {family.name}: detector"):
            from trompe.detectors.onnx.detector import OnnxDetector
            from trompe.detectors.onnx.session import Session

        session = Session(base / Path(source).expanduser(), hardware.device)
        return OnnxDetector(session, family, hardware, labels, size, nms, agnostic)

    return load


yolox = _loader(families.YOLOX)
nanodet = _loader(families.NANODET)
yolov5 = _loader(families.YOLOV5)
yolov8 = _loader(families.YOLOV8)
yolo26 = _loader(families.YOLO26)
