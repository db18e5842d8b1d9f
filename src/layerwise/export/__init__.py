"""A fitted model as an ONNX file."""
