"""The votes that a classifier's leaves cast. docs/algorithm.md defines them."""

from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.outputs import class_starts
from gpu_rf.forest import Forest
from gpu_rf.kernels import constant

Voting = Literal["soft", "hard", "confidence"]

# One tree's vote. It is below 2**31, and every leaf weight up to 22 divides it.
WHOLE_VOTE = constant("predicting/leaves.cuh", "WHOLE_VOTE")


def voting_number(voting: Voting) -> int:
    """What kernels call a way of voting."""
    return constant("predicting/leaves.cuh", voting.upper())


def vote_of(weight: NDArray[np.int64], leaf_weight: NDArray[np.int64]) -> NDArray[np.uint32]:
    """A share of the whole vote, rounded to nearest and to even on a tie."""
    vote, remainder = np.divmod(weight * WHOLE_VOTE, leaf_weight)
    return (vote + (2 * remainder + (vote & 1) > leaf_weight)).astype(np.uint32)


def cast_votes(
    forest: Forest, voting: Voting
) -> tuple[NDArray[np.int64], NDArray[np.uint16], NDArray[np.uint32]]:
    """How many classes each leaf votes for; then those classes and their votes, leaf by leaf."""
    counts = forest.leaf_n_classes.astype(np.int64)
    classes, weights = forest.leaf_class, forest.leaf_class_weight.astype(np.int64)
    # Where each leaf's classes of each output begin.
    if forest.n_outputs == 1:
        firsts = np.cumsum(counts) - counts
    else:
        outputs = np.searchsorted(class_starts(forest), classes, "right")
        firsts = np.flatnonzero(np.diff(outputs, prepend=0))
    totals = np.add.reduceat(weights, firsts)
    if voting == "soft":
        sizes = np.diff(firsts, append=len(classes))
        return counts, classes, vote_of(weights, np.repeat(totals, sizes))
    # The heaviest class and, of equals, the first.
    top = np.maximum.reduceat(weights << 16 | ~classes, firsts)
    votes = vote_of(totals if voting == "hard" else top >> 16, totals)
    return np.full_like(counts, forest.n_outputs), ~top.astype(np.uint16), votes


def share_votes(totals: NDArray[Any], starts: NDArray[np.int64], out: NDArray[np.float64]) -> None:
    """Divide (rows, classes) `totals` by the sum of each output's, whose classes `starts` gives."""
    for start, end in pairwise(starts):
        own = totals[:, start:end]
        np.divide(own, np.einsum("rc->r", own)[:, None], out[:, start:end])
