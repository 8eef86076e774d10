"""Where programs for onnxruntime import its exceptions from."""
