"""Find out whether an object detector, and the context check guarding it, can be fooled."""

import os

# These dependencies would otherwise contact hosts, install packages or unpickle a checkpoint.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", ULTRALYTICS_SAFE_LOAD="1"
)
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
