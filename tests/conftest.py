import os
import tempfile

import onnxruntime

onnxruntime.set_default_logger_severity(4)

# The tests keep their kernels out of the user's own cache.
CACHE = tempfile.TemporaryDirectory()
os.environ["OPSMITH_CACHE_DIR"] = CACHE.name
os.environ["OPSMITH_VERIFY"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--update-docs", action="store_true", help="rewrite the table in docs/reference/onnx-operators.md"
    )
