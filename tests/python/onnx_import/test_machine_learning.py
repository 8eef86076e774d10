"""`ai.onnx.ml`, as skl2onnx writes it and by hand, with strings and maps at the boundary."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import (
    cluster,
    compose,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)
from support import assert_same, floats

import opsmith

X, UNSEEN = floats(300, 6), floats(100, 6)
NUMBERS = X[:, 0] * 2 + X[:, 1] * X[:, 2]
TARGETS = {
    "two classes": (NUMBERS > 0) * 5,
    "four strings": np.array(["ant", "bee", "cät", "dog"])[np.digitize(NUMBERS, [-1.5, 0, 1.5])],
}


def assert_equal_values(got, expected, tolerance):
    for ours, theirs in zip(got, expected, strict=True):
        if isinstance(theirs, list):
            assert [list(row) for row in ours] == [list(row) for row in theirs]
            ours, theirs = (np.float32([list(row.values()) for row in rows]) for rows in (ours, theirs))
        assert_same([ours], [theirs], tolerance)


def assert_runs_alike(model, *all_feeds, tolerance=2e-5):
    ours, theirs = (each.InferenceSession(model.SerializeToString()) for each in (opsmith, onnxruntime))
    for side in ("get_inputs", "get_outputs"):
        assert [(x.name, x.type) for x in getattr(ours, side)()] == [
            (x.name, x.type) for x in getattr(theirs, side)()
        ]
    for feeds in all_feeds:
        assert_equal_values(ours.run(None, feeds), theirs.run(None, feeds), tolerance)
    assert ours.compile_count == 1
    return ours


def converted(estimator, y=None, x=X, **options):
    with warnings.catch_warnings(action="ignore"):
        return to_onnx(estimator.fit(x, y), x[:1], **options)


CLASSIFIERS = {
    "logistic": linear_model.LogisticRegression,
    "linear SVM": svm.LinearSVC,
    "SVM": svm.SVC,
    "SVM with probabilities": lambda: svm.SVC(kernel="poly", coef0=1, probability=True, random_state=0),
    "tree": lambda: tree.DecisionTreeClassifier(random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(11, min_samples_leaf=4, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=9, random_state=0),
    "Bayes": naive_bayes.GaussianNB,
    "neighbours": lambda: neighbors.KNeighborsClassifier(3),
    "scaled perceptron": lambda: pipeline.make_pipeline(
        preprocessing.StandardScaler(), neural_network.MLPClassifier((8,), max_iter=20, random_state=0)
    ),
}


@pytest.mark.parametrize("labels", TARGETS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier(name, labels):
    assert_runs_alike(converted(CLASSIFIERS[name](), TARGETS[labels]), {"X": UNSEEN}, {"X": UNSEEN[:1]})


OTHERS = {
    "ridge": linear_model.Ridge,
    "SVR": lambda: svm.SVR(kernel="sigmoid"),
    "one class": svm.OneClassSVM,
    "forest": lambda: ensemble.ExtraTreesRegressor(7, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingRegressor(n_estimators=9),
    "isolation": lambda: ensemble.IsolationForest(n_estimators=3, random_state=0),
    "k-means": lambda: cluster.KMeans(3, n_init=1, random_state=0),
    "components": lambda: pipeline.make_pipeline(
        preprocessing.MaxAbsScaler(),
        decomposition.PCA(3),
        preprocessing.Normalizer("l1"),
        preprocessing.Binarizer(),
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_regressor_or_a_transformer(name):
    model = converted(OTHERS[name](), NUMBERS, target_opset={"": 18, "ai.onnx.ml": 3})
    assert_runs_alike(model, {"X": UNSEEN}, {"X": UNSEEN[:1]})


def table_model():
    """A column of strings and one of numbers with gaps, as a table has them."""
    table = np.empty((300, 2), object)
    table[:, 0] = TARGETS["four strings"]
    table[:, 1] = np.where(X[:, 3] > 1, np.nan, X[:, 0])
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [0]),
        (preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), [0]),
        (impute.SimpleImputer(), [1]),
    )
    estimator = pipeline.make_pipeline(columns, linear_model.LogisticRegression()).fit(
        table, np.where(X[:, 0] > 0, "yes", "no")
    )
    types = [("kind", StringTensorType([None, 1])), ("size", FloatTensorType([None, 1]))]
    feeds = {"kind": np.array([["bee"], ["elk"], ["cät"]]), "size": np.float32([[1], [np.nan], [-2]])}
    return to_onnx(estimator, initial_types=types), feeds


def test_strings_go_in_and_come_out_also_from_a_model_file(tmp_path):
    model, feeds = table_model()
    session = assert_runs_alike(model, feeds, feeds | {"kind": [["dog"], [""], ["ant"]]})
    session.save(tmp_path / "m.osm")
    loaded = opsmith.InferenceSession(tmp_path / "m.osm")
    assert [x.type for x in loaded.get_outputs()] == ["tensor(string)", "seq(map(string,tensor(float)))"]
    assert_equal_values(loaded.run(None, feeds), session.run(None, feeds), tolerance=0)
    assert session.run(None, {"kind": np.empty((0, 1), object), "size": floats(0, 1)})[1] == []
    with pytest.raises(opsmith.Error, match="input `kind`: got the element 1, expected strings"):
        session.run(None, feeds | {"kind": [[1]] * 3})


def ml_model(op, outputs=(TensorProto.FLOAT,), version=3, given=TensorProto.FLOAT, **attributes):
    names = [f"y{i}" for i in range(len(outputs))]
    graph = helper.make_graph(
        [helper.make_node(op, ["x"], names, domain="ai.onnx.ml", **attributes)],
        "g",
        [helper.make_tensor_value_info("x", given, [None, 2])],
        [helper.make_tensor_value_info(name, kind, None) for name, kind in zip(names, outputs, strict=True)],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def two_trees(mode="BRANCH_LEQ", of_nan=0, threshold=1.0, **changes):
    attributes = {
        "nodes_treeids": [0, 0, 0, 1, 1, 1],
        "nodes_nodeids": [0, 1, 2] * 2,
        "nodes_featureids": [0, 0, 0, 1, 0, 0],
        "nodes_modes": [mode, "LEAF", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [threshold, 0, 0, 0.5, 0, 0],
        "nodes_truenodeids": [1, 0, 0] * 2,
        "nodes_falsenodeids": [2, 0, 0] * 2,
        "nodes_missing_value_tracks_true": [of_nan, 0, 0, 0, 0, 0],
        "target_treeids": [0, 0, 1, 1],
        "target_nodeids": [1, 2, 1, 2],
        "target_ids": [0, 1, 0, 0],
        "target_weights": [1.0, 2.0, 4.0, -8.0],
        "n_targets": 2,
    }
    return ml_model("TreeEnsembleRegressor", **attributes | changes)


EDGES = np.float32(
    [-np.inf, -1, 0, np.nextafter(np.float32(1), 0), 1, np.nextafter(np.float32(1), 2), np.inf, np.nan]
)
EDGE_ROWS = {"x": np.stack(np.meshgrid(EDGES, EDGES), -1).reshape(-1, 2)}


@pytest.mark.parametrize("threshold", [1.0, 0.0, np.inf])
@pytest.mark.parametrize("of_nan", [0, 1])
@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_each_test_of_a_tree_at_its_edges(mode, of_nan, threshold):
    assert_runs_alike(two_trees(f"BRANCH_{mode}", of_nan, threshold), EDGE_ROWS, tolerance=0)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_each_way_to_combine_trees(aggregate, transform):
    assert_runs_alike(
        two_trees(aggregate_function=aggregate, post_transform=transform, base_values=[0.25, 0.0]), EDGE_ROWS
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0] * 2}, "a cycle"),
        ({"nodes_modes": ["BRANCH_LEQ"] * 6}, "a cycle"),
        ({"nodes_falsenodeids": [7, 0, 0] * 2}, "node 7 of tree 0, expected one that the tree has"),
        ({"target_nodeids": [1, 2, 1, -1]}, "node -1 of tree 1"),
        ({"nodes_nodeids": [0, 1, 1] * 2}, "node 1 of tree 0 twice"),
        ({"target_ids": [0, 2, 0, 0]}, "the target or class 2, expected one below 2"),
        ({"nodes_featureids": [-1] * 6}, "the feature -1"),
        ({"nodes_featureids": [2] * 6}, "expected"),
        ({"nodes_values": [1.0]}, "`nodes_values`: got 1 entries, expected 6"),
        ({"nodes_modes": ["BRANCH"] * 6}, "the mode `BRANCH`"),
    ],
)
def test_a_malformed_tree_is_refused_at_import(changes, message):
    with pytest.raises(opsmith.Error, match=f"(?s){message}.*TreeEnsembleRegressor"):
        opsmith.InferenceSession(two_trees(**changes).SerializeToString())


def test_a_tree_may_be_one_long_chain():
    count = 3000
    arrays = {
        "nodes_splits": np.arange(count, dtype=np.float32),
        "nodes_modes": np.zeros(count, np.uint8),
        "leaf_weights": np.arange(count + 1, dtype=np.float32),
    }
    model = ml_model(
        "TreeEnsemble",
        version=5,
        n_targets=1,
        tree_roots=[0],
        nodes_featureids=[1] * count,
        nodes_truenodeids=range(count),
        nodes_trueleafs=[1] * count,
        nodes_falsenodeids=range(1, count + 1),
        nodes_falseleafs=[0] * (count - 1) + [1],
        leaf_targetids=[0] * (count + 1),
        **{name: numpy_helper.from_array(array) for name, array in arrays.items()},
    )
    [y] = opsmith.InferenceSession(model.SerializeToString()).run(
        None, {"x": np.float32([[0, -1], [0, 1234.5], [0, 1e9]])}
    )
    assert y.tolist() == [[0], [1235], [count]]


@pytest.mark.parametrize("count", [1, 2, 7, 64])
def test_a_label_encoder_finds_each_key_and_no_other(count):
    keys = np.random.default_rng(0).permutation(count) * 2.0
    model = ml_model(
        "LabelEncoder",
        [TensorProto.STRING],
        4,
        keys_floats=[*keys, np.nan],
        values_strings=[*map(str, keys), "none"],
    )
    assert_runs_alike(
        model, {"x": np.append(np.arange(-1, 2 * count, dtype=np.float32), np.float32(np.nan)).reshape(-1, 2)}
    )


def test_strings_are_never_taken_for_numbers():
    header = '<ir_version: 9, opset_import: ["" : 18]>'
    for text in (
        "(string[n] x) => (float[n] y) { y = Cast <to = 1> (x) }",
        "(string[n] x) => (int64[n] y) { y = Identity(x) }",
    ):
        with pytest.raises(opsmith.Error, match="string"):
            opsmith.InferenceSession(onnx.parser.parse_model(f"{header} g {text}").SerializeToString())
