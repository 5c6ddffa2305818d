from .api import Guarded as Guarded, attack as attack, calibrate as calibrate, campaign as campaign
from .context import (
    Context as Context,
    Pspm as Pspm,
    build_context as build_context,
    load_context as load_context,
    load_pspm as load_pspm,
    save_context as save_context,
)
from .datasets import load_dataset as load_dataset
from .defences.calibration import Calibration as Calibration, load_calibration as load_calibration
from .defences.finding import Finding as Finding, Signal as Signal
from .detectors.base import Detector as Detector
from .detectors.load import load_detector as load_detector, wrap as wrap
from .engine.case import check_scene as check_scene, plan_scene as plan_scene
from .engine.result import Result as Result
from .engine.verdict import Verdict as Verdict
from .errors import TrompeError as TrompeError, Unattackable as Unattackable
from .planners import start_plan as start_plan
from .pspm.measure import build_pspm as build_pspm
from .studies.audit.compare import compare as compare
from .values.images import load_image as load_image
from .values.plan import Plan as Plan
from .values.request import Request as Request
from .values.scene import Object as Object, Scene as Scene, load_scene as load_scene
from .workflows import audit as audit, harden as harden, study as study

__version__: str
