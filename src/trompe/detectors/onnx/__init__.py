"""ONNX exports: judged in onnxruntime, and differentiated through onnx2torch."""
