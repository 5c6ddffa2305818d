"""ONNX exports: judged in onnxruntime, and differentiated through onnx2torch."""

from trompe.errors import needs_extra

with needs_extra("onnx", "an ONNX detector"):
    import cv2  # noqa: F401
    import onnxruntime  # noqa: F401
