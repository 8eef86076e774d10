"""Ensembles of 100 trees on 30 features, as skl2onnx writes them. OpenVINO has none."""

import importlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from race.contenders import checked_race, session
from race.report import Row

# The class of scikit-learn's, its options, and how many classes it tells apart.
ENSEMBLES: dict[str, tuple[str, dict[str, Any], int]] = {
    "forest": ("RandomForestClassifier", {}, 3),
    "shallow_forest": ("RandomForestRegressor", {"max_depth": 8, "max_features": "sqrt"}, 0),
    "boosting": ("GradientBoostingClassifier", {"max_features": "sqrt"}, 3),
    "deep_boosting": ("GradientBoostingRegressor", {"max_depth": 6, "max_features": "sqrt"}, 0),
}


def trees_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    kind, options, classes = ENSEMBLES[name]
    x = np.random.default_rng(0).standard_normal((6000, 30), np.float32)
    y = x[:, :10].sum(1) + x[:, 10] * x[:, 11]
    estimator = getattr(importlib.import_module("sklearn.ensemble"), kind)(random_state=0, **options)
    estimator.fit(x[1000:], (np.digitize(y, np.linspace(-1.5, 1.5, classes - 1)) if classes else y)[1000:])
    model = importlib.import_module("skl2onnx").to_onnx(
        estimator, x[:1], options={"zipmap": False} if classes else None
    )
    del model.graph.output[:-1]  # Votes may tie, and then either label is right.
    path = folder / f"{name}.onnx"
    path.write_bytes(model.SerializeToString())
    for table, rows in [("Trees, 1000 rows", 1000), ("Trees, 1 row", 1)]:
        makers = {
            package: partial(session, package, path, {"X": x[:rows]}, threads)
            for package in ("opsmith", "onnxruntime")
        }
        yield Row(table, name, threads, checked_race(makers, {})[0])
