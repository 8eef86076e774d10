"""The `opsmith` and `opsmith-run` commands, which are programs inside the package."""

import os
import signal
import sys
from pathlib import Path

from opsmith import _core, _halide


def _become(program: str) -> None:
    command = Path(__file__).parent / "bin" / program
    os.environ.setdefault("OPSMITH_PYTHON", sys.executable)
    if _halide.OTHER_FOLDER:
        folders = [str(_halide.OTHER_FOLDER), os.environ.get("LD_LIBRARY_PATH", "")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(command, [str(command), *sys.argv[1:]])


def main() -> None:
    _become("opsmith")


def run_model() -> None:
    _become("opsmith-run")


def run_here() -> None:
    """The command inside this interpreter, which is where it comes back to for `--ops FILE.py`."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.exit(_core.run_command(["opsmith", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
