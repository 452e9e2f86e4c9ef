"""Export to ONNX: one `TreeEnsemble` adds up the votes in float64, where their sums are exact."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf.core.arrays import spans, starts_of
from gpu_rf.core.votes import cast_votes
from gpu_rf.forest import NO_RANK, Forest
from gpu_rf.inspection.model import Model
from gpu_rf.io.export.leaves import library
from gpu_rf.io.export.markers import numeric_markers
from gpu_rf.io.export.onnx_sets import FIRST_RANK, Conditions

ML_DOMAIN = "ai.onnx.ml"
OPSETS = {"": 21, ML_DOMAIN: 5}
IR_VERSION = 10
# Protobuf's limit on a message.
MAX_BYTES = 2**31 - 1
_BRANCH_LT, _BRANCH_MEMBER = 1, 6


def to_onnx(estimator: Any, *, dtype: DTypeLike = np.float64) -> Any:
    """An `onnx.ModelProto` whose input `X` is (rows, features) of `dtype`, float32 or float64.

    A regressor's output is `prediction`. A classifier's are `label` and `probabilities`, or with
    several outputs `label_0`, `probabilities_0`, `label_1` and so on.
    """
    model = Model.of(estimator)
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    forest, graph = model.forest, _Graph()
    graph.add_input("X", dtype, forest.n_features)
    columns = graph.add("Cast", "X", to=graph.onnx.TensorProto.DOUBLE)
    if markers := numeric_markers(estimator.schema_, np.dtype(dtype)):
        columns = _add_markers_as_nan(graph, columns, markers, forest.n_features)
    features = forest.feature
    if model.levels:
        columns, features = _add_rank_columns(graph, model, columns, np.dtype(dtype))

    if model.labels:
        counts, targets, weights = cast_votes(forest, model.voting)
        trees = _ensemble(forest, features, counts, targets, weights)
        votes = graph.add("TreeEnsemble", columns, n_targets=forest.n_classes, **trees)
        _add_class_outputs(graph, model, votes)
    else:
        n_leaves, n_outputs = np.count_nonzero(~forest.is_split), forest.n_outputs
        targets = np.tile(np.arange(n_outputs), n_leaves)
        trees = _ensemble(forest, features, np.full(n_leaves, n_outputs), targets, forest.leaf_mean)
        total = graph.add("TreeEnsemble", columns, n_targets=n_outputs, **trees)
        mean = graph.add("Div", total, np.array(float(forest.n_trees)))
        if n_outputs == 1:
            graph.add_output("prediction", graph.add("Squeeze", mean, np.array([1])), np.float64)
        else:
            graph.add_output("prediction", mean, np.float64, n_outputs)
    return graph.model


def _ensemble(
    forest: Forest,
    features: NDArray[np.int32],
    counts: NDArray[np.int64],
    targets: NDArray[Any],
    weights: NDArray[Any],
) -> dict[str, NDArray[Any]]:
    """`TreeEnsemble`'s attributes, for leaves that each add `counts` weights to their targets.

    `features` has each split's column. An ONNX leaf has one target. So a node gets as many copies
    as the widest leaf below it has targets, and copy k leads to its children's copies k, or to a
    leaf of weight 0.
    """
    conditions = Conditions.of(forest)
    width = np.zeros(forest.n_nodes, np.int64)
    width[~forest.is_split] = counts
    for _, nodes, left in reversed(forest.splits_by_depth()):
        width[nodes] = np.maximum(width[left], width[left + 1])

    # A tree that is one leaf gets a split that sends everything left. The standard would have the
    # leaf on both sides, but some releases of ONNX Runtime then read another leaf.
    roots = forest.roots()
    lone = roots[~forest.is_split[roots]]
    nodes = np.concatenate([np.flatnonzero(forest.is_split), lone])
    first_copy = np.cumsum(width[nodes]) - width[nodes]
    n_members = np.pad(conditions.n_members, (0, len(lone)))
    # A copy takes at least this many bytes, in six lists of integers and three tensors.
    _check_size(int(width[nodes] @ (21 + 8 * n_members)))
    split, copy = _copies(width[nodes])
    # The standard lists sets in the order of the nodes, but its reference reads them depth-first.
    # So the copies are numbered depth-first.
    places = _depth_first_places(forest, conditions.is_true_left)[nodes]
    order = np.lexsort((places[split], copy, np.searchsorted(roots, nodes, "right")[split]))
    split, copy, number = split[order], copy[order], np.argsort(order)
    first_of = np.empty(forest.n_nodes, np.int64)
    first_of[nodes] = first_copy
    root, root_copy = _copies(width[roots])
    attributes: dict[str, Any] = {"tree_roots": number[first_of[roots[root]] + root_copy]}

    first_of[~forest.is_split] = 1 + np.cumsum(counts) - counts
    for side, branch in enumerate(("true", "false")):
        goes_right = conditions.is_true_left != (branch == "true")
        child = np.concatenate([forest.left_children() + goes_right, lone])[split]
        has_copy = (copy < width[child]) & (forest.is_split[nodes[split]] | (side == 0))
        ids, is_node = (
            np.where(has_copy, first_of[child] + copy, 0),
            has_copy & forest.is_split[child],
        )
        ids[is_node] = number[ids[is_node]]
        attributes[f"nodes_{branch}nodeids"], attributes[f"nodes_{branch}leafs"] = ids, ~is_node
    for name, values, when_lone in (
        ("nodes_featureids", features, 0),
        ("nodes_missing_value_tracks_true", forest.missing_left == conditions.is_true_left, True),
        ("nodes_splits", conditions.threshold, np.inf),
    ):
        attributes[name] = np.pad(values, (0, len(lone)), constant_values=when_lone)[split]
    attributes["nodes_modes"] = np.where(n_members[split], _BRANCH_MEMBER, _BRANCH_LT).astype(
        np.uint8
    )
    if len(conditions.members):
        attributes["membership_values"] = _member_lists(conditions, split[n_members[split] > 0])
    attributes["leaf_targetids"] = np.pad(targets.astype(np.int64), (1, 0))
    attributes["leaf_weights"] = np.pad(weights.astype(np.float64), (1, 0))
    _renumber_clashing_leaves(attributes)
    return attributes


def _depth_first_places(forest: Forest, is_left_first: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Per node: its place in a depth-first walk of its tree."""
    by_depth = forest.splits_by_depth()
    sizes, places = np.ones(forest.n_nodes, np.int64), np.zeros(forest.n_nodes, np.int64)
    for _, nodes, left in reversed(by_depth):
        sizes[nodes] += sizes[left] + sizes[left + 1]
    for splits, nodes, left in by_depth:
        first, second = left + ~is_left_first[splits], left + is_left_first[splits]
        places[first] = places[nodes] + 1
        places[second] = places[first] + sizes[first]
    return places


def _member_lists(conditions: Conditions, splits: NDArray[np.int64]) -> NDArray[np.float64]:
    """The members of these splits, with a NaN after each split's."""
    sizes = conditions.n_members[splits]
    members = conditions.members[spans(starts_of(conditions.n_members)[splits], sizes)]
    return np.insert(members.astype(np.float64), np.cumsum(sizes), np.nan)


def _renumber_clashing_leaves(attributes: dict[str, NDArray[Any]]) -> None:
    """Before 1.24, ONNX Runtime takes a root for a leaf if its children have the same number.

    One of them is then a leaf and the other a split, so a copy of the leaf takes a new number.
    """
    roots = attributes["tree_roots"]
    clashing = roots[
        attributes["nodes_truenodeids"][roots] == attributes["nodes_falsenodeids"][roots]
    ]
    leaves = attributes["nodes_truenodeids"][clashing]
    numbers = len(attributes["leaf_weights"]) + np.arange(len(leaves))
    for branch in ("true", "false"):
        is_leaf = attributes[f"nodes_{branch}leafs"][clashing]
        attributes[f"nodes_{branch}nodeids"][clashing[is_leaf]] = numbers[is_leaf]
    for name in ("leaf_targetids", "leaf_weights"):
        attributes[name] = np.concatenate([attributes[name], attributes[name][leaves]])


def _copies(counts: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For `counts` copies of each item: which item, and which copy of it."""
    items = np.repeat(np.arange(len(counts)), counts)
    return items, np.arange(len(items)) - (np.cumsum(counts) - counts)[items]


def _add_markers_as_nan(
    graph: "_Graph", columns: str, markers: dict[int, NDArray[Any]], n_features: int
) -> str:
    # Row k holds each column's marker k, or NaN, which equals nothing.
    table = np.full((max(map(len, markers.values())), n_features), np.nan)
    for feature, numbers in markers.items():
        table[: len(numbers), feature] = numbers
    for row in table:
        columns = graph.add("Where", graph.add("Equal", columns, row), np.array(np.nan), columns)
    return columns


def _add_rank_columns(
    graph: "_Graph", model: Model, columns: str, dtype: np.dtype[Any]
) -> tuple[str, NDArray[np.int32]]:
    """Append each tree's rank of each categorical feature to X. Also gives each split's column."""
    forest, parts = model.forest, [columns]
    features, trees = forest.feature.copy(), forest.split_trees()
    for feature, ranks in forest.ranks().items():
        numbers = model.level_numbers(feature)
        if (numbers.astype(dtype) != numbers).any():
            raise ValueError(f"The levels of {model.feature_name(feature)} need dtype=float64.")
        # The table's last row is for whatever is not a level, and NaN is a key so that one exists.
        table = np.full((len(numbers) + 1, forest.n_trees), np.nan)
        table[:-1] = np.where(ranks == NO_RANK, np.nan, ranks).T + FIRST_RANK
        places = graph.add(
            "LabelEncoder",
            graph.add("Gather", columns, np.array(feature), axis=1),
            keys_tensor=np.append(numbers, np.nan),
            values_int64s=np.arange(len(table)),
            default_int64=len(numbers),
        )
        own = forest.feature == feature
        features[own] = forest.n_features + (len(parts) - 1) * forest.n_trees + trees[own]
        parts.append(graph.add("Gather", table, places))
    return graph.add("Concat", *parts, axis=1), features


def _add_class_outputs(graph: "_Graph", model: Model, votes: str) -> None:
    start = 0
    for output, labels in enumerate(model.labels):
        if labels.dtype.kind == "O":
            labels = np.array(labels.tolist())
        if labels.dtype.kind not in "biufU":
            raise ValueError(f"ONNX has no type for labels such as {labels[0]!r}.")
        labels = labels.astype(object) if labels.dtype.kind == "U" else labels
        bounds = (np.array([bound]) for bound in (start, start + len(labels), 1))
        own = graph.add("Slice", votes, *bounds)
        label = graph.add("Gather", labels, graph.add("ArgMax", own, axis=1, keepdims=0))
        shares = graph.add("Div", own, graph.add("ReduceSum", own, np.array([1])))
        suffix = f"_{output}" if len(model.labels) > 1 else ""
        graph.add_output(f"label{suffix}", label, labels.dtype)
        graph.add_output(f"probabilities{suffix}", shares, np.float64, len(labels))
        start += len(labels)


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"An ONNX model holds up to {MAX_BYTES / 2**30:.0f} GiB of trees, and these take at "
            f"least {n_bytes / 2**30:,.1f} GiB. Grow fewer or smaller trees."
        )


class _Graph:
    """Builds a model in place, since protobuf copies whatever is passed to it whole."""

    _TENSOR_ATTRIBUTES = (
        "keys_tensor",
        "nodes_splits",
        "nodes_modes",
        "leaf_weights",
        "membership_values",
    )

    def __init__(self) -> None:
        self.onnx = onnx = library("onnx")
        self.model = onnx.helper.make_model(
            onnx.helper.make_graph([], "forest", [], []),
            producer_name="gpu-rf",
            ir_version=IR_VERSION,
            opset_imports=[onnx.helper.make_opsetid(*opset) for opset in OPSETS.items()],
        )
        self._graph, self._n_bytes = self.model.graph, 0

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Append a node, and return the name of its result. An array becomes a constant."""
        node = self._graph.node.add(
            op_type=operator,
            domain=ML_DOMAIN if operator in ("TreeEnsemble", "LabelEncoder") else "",
            input=[name if isinstance(name, str) else self._constant(name) for name in inputs],
            output=[f"{operator}_{len(self._graph.node)}"],
        )
        for name, value in attributes.items():
            if name in self._TENSOR_ATTRIBUTES:
                value = self.onnx.numpy_helper.from_array(value)
            if isinstance(value, np.ndarray):
                kind = self.onnx.AttributeProto.INTS
                attribute = node.attribute.add(
                    name=name, type=kind, ints=value.astype(int).tolist()
                )
            else:
                node.attribute.append(attribute := self.onnx.helper.make_attribute(name, value))
            self._count(attribute)
        return node.output[0]

    def add_input(self, name: str, dtype: DTypeLike, *shape: int) -> None:
        self._graph.input.append(self._description(name, dtype, shape))

    def add_output(self, name: str, source: str, dtype: DTypeLike, *shape: int) -> None:
        self._graph.node.add(op_type="Identity", input=[source], output=[name])
        self._graph.output.append(self._description(name, dtype, shape))

    def _description(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> Any:
        element = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, element, ["rows", *shape])

    def _constant(self, array: NDArray[Any]) -> str:
        tensor = self.onnx.numpy_helper.from_array(
            array, f"constant_{len(self._graph.initializer)}"
        )
        self._count(tensor)
        self._graph.initializer.append(tensor)
        return tensor.name

    def _count(self, message: Any) -> None:
        self._n_bytes += message.ByteSize()
        _check_size(self._n_bytes)
