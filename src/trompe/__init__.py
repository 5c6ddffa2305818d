"""Find out whether an object detector, and the context check guarding it, can be fooled."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# These dependencies would otherwise contact hosts, install packages or unpickle a checkpoint.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", ULTRALYTICS_SAFE_LOAD="1"
)
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"

# Imported on first use, so that `import trompe` does not wait for torch.
_HOMES = {
    "api": ("Guarded", "attack", "calibrate", "campaign"),
    "context": ("Context", "Pspm", "build_context", "load_context", "load_pspm", "save_context"),
    "datasets": ("load_dataset",),
    "defences.calibration": ("Calibration", "load_calibration"),
    "defences.finding": ("Finding", "Signal"),
    "detectors.base": ("Detector",),
    "detectors.load": ("load_detector", "wrap"),
    "errors": ("TrompeError", "Unattackable"),
    "images": ("load_image",),
    "loops.measure_pspm": ("build_pspm",),
    "plan": ("Plan",),
    "planners": ("start_plan",),
    "request": ("Request",),
    "result": ("Result",),
    "scene": ("Object", "Scene", "load_scene"),
    "scenes": ("check_scene", "plan_scene"),
    "verdict": ("Verdict",),
    "workflows": ("audit", "compare", "study"),
}
__all__ = [
    "Calibration",
    "Context",
    "Detector",
    "Finding",
    "Guarded",
    "Object",
    "Plan",
    "Pspm",
    "Request",
    "Result",
    "Scene",
    "Signal",
    "TrompeError",
    "Unattackable",
    "Verdict",
    "attack",
    "audit",
    "build_context",
    "build_pspm",
    "calibrate",
    "campaign",
    "check_scene",
    "compare",
    "load_calibration",
    "load_context",
    "load_dataset",
    "load_detector",
    "load_image",
    "load_pspm",
    "load_scene",
    "plan_scene",
    "save_context",
    "start_plan",
    "study",
    "wrap",
]

if TYPE_CHECKING:
    from trompe.api import Guarded, attack, calibrate, campaign
    from trompe.context import Context, Pspm, build_context, load_context, load_pspm, save_context
    from trompe.datasets import load_dataset
    from trompe.defences.calibration import Calibration, load_calibration
    from trompe.defences.finding import Finding, Signal
    from trompe.detectors.base import Detector
    from trompe.detectors.load import load_detector, wrap
    from trompe.errors import TrompeError, Unattackable
    from trompe.images import load_image
    from trompe.loops.measure_pspm import build_pspm
    from trompe.plan import Plan
    from trompe.planners import start_plan
    from trompe.request import Request
    from trompe.result import Result
    from trompe.scene import Object, Scene, load_scene
    from trompe.scenes import check_scene, plan_scene
    from trompe.verdict import Verdict
    from trompe.workflows import audit, compare, study
else:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"trompe.{module}"), name)
        raise AttributeError(f"module 'trompe' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
