"""Find out whether an object detector, and the context check guarding it, can be fooled."""

import os

import lazy_loader

# These dependencies would otherwise contact hosts, install packages or unpickle a checkpoint.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", ULTRALYTICS_SAFE_LOAD="1"
)
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = "0.2.0"

# The names of __init__.pyi, imported on first use, so that `import trompe` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
