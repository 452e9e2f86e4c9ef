"""What the exports share: the leaves' values as dense arrays, and the checks on those."""

from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.core.votes import Voting, cast_votes
from gpu_rf.forest import Forest
from gpu_rf.inspection.model import Model

# The most numbers in a table of every node by every class, or in all lists of levels: 16 GiB.
MAX_CELLS = 2**31


def library(name: str) -> ModuleType:
    """Import an optional library, or say which extra installs it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(f"to_{name}() needs {name}: pip install 'gpu-rf[{name}]'") from error


def check_averaged(model: Model, target: str) -> None:
    """Refuse what a format that averages one dense vector from each tree can't hold."""
    if model.voting == "confidence":
        raise ValueError(
            f"{target} divides votes by the number of trees, and voting='confidence' divides by "
            "their sum. Set voting to 'soft' or 'hard', or use to_onnx()."
        )
    forest = model.forest
    n_cells = forest.n_nodes * forest.n_outputs * max(forest.classes_per_output)
    if n_cells > MAX_CELLS:
        raise ValueError(
            f"{target} stores every class in every leaf, which here takes up to "
            f"{n_cells / 2**27:,.0f} GiB. Grow smaller trees, or use to_onnx()."
        )


def by_output(forest: Forest, weights: NDArray[Any]) -> NDArray[np.float64]:
    """(n, classes) weights as (n, outputs, most classes) shares, padded with zeros."""
    shares = np.zeros((weights.shape[0], forest.n_outputs, max(forest.classes_per_output)))
    blocks = np.split(weights, np.cumsum(forest.classes_per_output)[:-1], axis=1)
    for output, block in enumerate(blocks):
        shares[:, output, : block.shape[1]] = block / block.sum(axis=1, keepdims=True)
    return shares


def leaf_values(forest: Forest, voting: Voting) -> NDArray[np.float64]:
    """(leaves, outputs, most classes): the means, or the shares of a soft or hard vote."""
    if not forest.n_classes:
        return forest.leaf_mean.reshape(-1, forest.n_outputs, 1)
    counts, classes, votes = cast_votes(forest, voting)
    entries = votes, classes, np.concatenate([[0], np.cumsum(counts)])
    weights = sparse.csr_array(entries, shape=(len(counts), forest.n_classes))
    return by_output(forest, weights.toarray())
