from __future__ import annotations

import traceback


class Error(RuntimeError, ValueError):
    """A fault in a model, an input or an option. onnxruntime raises both of its bases for those."""

    __module__ = "opsmith"

    _parts: tuple[str, int, str] | None = None  # Its file, its line, and the message without those.


class MissingAttribute(Error, AttributeError):
    """An `Error` with advice, which `hasattr` still takes for a plain no."""


def error_at(file: str, line: int, message: str, kind: type[Error] = Error) -> Error:
    """One that leads with a line, as those of the compiled half do."""
    error = kind(f"{file}:{line}: {message}")
    error._parts = (file, line, message)
    return error


def is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == "opsmith"


def parts_of(error: BaseException) -> tuple[str, int, str]:
    """Where in the user's code an exception arose, and what it says."""
    if isinstance(error, Error) and error._parts and error._parts[1] > 0:
        return error._parts
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return error.filename, error.lineno, f"{type(error).__name__}: {error.msg}"
    lines = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_ours(frame.f_globals.get("__name__", ""))
    ]
    # Deeper lines may be a library's, which the user cannot mend.
    file, line = next((place for place in reversed(lines) if place[0] == lines[0][0]), ("", 0))
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return file, line, f"{kind}{error}"
