"""A leaf's loss on a label. The twin of `share_error` in kernels/out_of_bag/shuffling.cu."""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Ints
from gpu_rf.core.held_out import STEP_BITS
from gpu_rf.core.outputs import class_starts
from gpu_rf.core.votes import WHOLE_VOTE, cast_votes
from gpu_rf.forest import Forest

TO_STEPS = 2.0 ** (STEP_BITS - 1) / float(WHOLE_VOTE**2)


class ShareErrors:
    """Half the squared error of the class shares of some trees' leaves."""

    def __init__(self, forest: Forest) -> None:
        counts, classes, votes = cast_votes(forest, "soft")
        nodes = np.flatnonzero(~forest.is_split).repeat(counts)
        self._n_classes, self._votes = forest.n_classes, votes.astype(np.int64)
        self._keys = nodes * forest.n_classes + classes  # ascending
        outputs = np.searchsorted(class_starts(forest), classes, "right") - 1
        # Per node and output: the sum for a label that has no vote.
        self._sums = np.full((forest.n_nodes, forest.n_outputs), WHOLE_VOTE**2, np.int64)
        np.add.at(self._sums.ravel(), nodes * forest.n_outputs + outputs, self._votes**2)

    def steps(self, nodes: Ints, tops: Ints, labels: NDArray[np.int32]) -> Ints:
        """The errors of these leaves. Their top classes and the labels are (leaves, outputs)."""
        errors = (tops != labels).astype(np.int64) << STEP_BITS
        sums = self._sums.take(nodes, 0).ravel()
        mixed = np.flatnonzero(sums != 2 * WHOLE_VOTE**2)
        keys = nodes.take(mixed // labels.shape[1]) * self._n_classes + labels.take(mixed)
        entries = np.searchsorted(self._keys[:-1], keys)
        own = self._votes.take(entries) * (self._keys.take(entries) == keys)
        errors.ravel()[mixed] = np.rint((sums.take(mixed) - 2 * WHOLE_VOTE * own) * TO_STEPS)
        return errors
