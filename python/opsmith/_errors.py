class Error(RuntimeError, ValueError):
    """A fault in a model, an input or an option. onnxruntime raises both of its bases for those."""

    __module__ = "opsmith"
