"""What a backend offers. Both give the same results, bit for bit."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from numpy.typing import NDArray

from gpu_rf.core.held_out import Groups, HeldOut, Loss
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.leaf_index import LeafRows
from gpu_rf.core.rank_bins import RankBins
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import RowGroups, Sampler, Weights
from gpu_rf.core.shapley import ShapPlan
from gpu_rf.core.summary import Summary
from gpu_rf.core.votes import Voting
from gpu_rf.forest import Forest

# A 2-D NumPy array or, for the CUDA backend, an array on its device. It may have any strides, and
# a boolean, integer, float32 or float64 dtype.
Matrix = Any


class Batch(Protocol):
    """Some trees that grow together, a depth at a time."""

    @property
    def n_open(self) -> int:
        """How many nodes may still split in the frontier, the nodes at the newest depth."""

    def choose_features(self) -> None:
        """Settle which features each open node tries."""

    def find_splits(self) -> None:
        """Find each open node's best candidate among them."""

    def partition(self) -> None:
        """Move the rows to the children, which become the frontier."""

    def collect(self) -> Forest:
        """The finished trees."""


class Grower(Protocol):
    """Grows batches of trees from one fit's codes, targets and rules."""

    @property
    def rules(self) -> GrowthRules: ...

    @property
    def n_workers(self) -> int:
        """How many batches should grow at once, each on a thread."""

    def trees_per_batch(self, n_trees: int) -> int:
        """How many of `n_trees` to grow together, at least one."""

    def use_less_memory(self, error: MemoryError) -> None:
        """Go on in less memory after `error`, or raise a `MemoryError` that says what is needed."""

    def draw_bags(self, trees: range) -> Batch:
        """Sample the rows of these trees, and open their roots."""


class Predictor(Protocol):
    """A forest made ready to walk. Threads may share one.

    Results lie where X does. An infinite value in X raises `ValueError`. In a categorical
    column, whatever is not a level's number is missing. `[outputs]` is an axis that only a forest
    with several outputs has.
    """

    def apply(self, X: Matrix) -> Any:
        """(rows, trees) int64: the leaf that each row reaches, as a node number in its tree."""

    def predict_mean(self, X: Matrix) -> Any:
        """(rows, [outputs]) float64: the mean of the leaf means."""

    def predict_proba(self, X: Matrix, voting: Voting) -> Any:
        """(rows, classes) float64: each class's share of its output's vote."""

    def predict_class(self, X: Matrix, voting: Voting, labels: NDArray[Any]) -> Any:
        """(rows, [outputs]): the label with the most votes, the first on a tie.

        `labels` has those of all outputs, end to end. Labels that are not numbers or booleans come
        back on the host.
        """

    def predict_trees(self, X: Matrix) -> Any:
        """float64: (rows, trees, [outputs]) leaf means, or (rows, trees, classes) leaf shares."""


class Explainer(Protocol):
    """A forest made ready for TreeSHAP. It reads X as a `Predictor` does."""

    def shap_values(self, X: Matrix, out: NDArray[Any] | None = None) -> Any:
        """(rows, features, classes or outputs) float64, where X lies. `out` is for a host X."""


class Tally(Protocol):
    """Each training row's prediction by the trees so far that left it out."""

    def add(self, part: Forest, first_tree: int) -> NDArray[Any]:
        """Add the next trees. Returns (trees, terms) int64: how each changes the score's sums."""

    def predictions(self) -> NDArray[Any]:
        """(rows, classes) shares or (rows, outputs) means, on the host. NaN where no tree voted."""

    def share_error(self) -> int:
        """Half the squared error of a classifier's shares, in steps, summed over scored rows."""


class Prunings(Protocol):
    """Up to 32 ways to cut the branches of the same trees."""

    @property
    def needs_rows(self) -> bool:
        """Whether `stops` needs, by node, the distinct rows of the bag in each leaf."""

    @property
    def n_values(self) -> int: ...

    def __len__(self) -> int: ...

    def stops(self, forest: Forest, leaf_rows: NDArray[Any] | None) -> NDArray[Any]:
        """Per node, uint32: a bit for each pruning that has it as a leaf."""

    def values(self, forest: Forest) -> NDArray[Any]:
        """(nodes, n_values) uint32: what each node gives a row, as a leaf."""


class PrunedTally(Protocol):
    """Each training row's sums, under each pruning, over the trees that left it out."""

    def add(self, part: Forest, first_tree: int) -> None: ...

    def totals(self, pruning: int) -> NDArray[Any]:
        """(rows, n_values) int64, on the host."""


class Shuffler(Protocol):
    """Shuffles groups of features among each tree's left-out rows that are scored.

    Each method returns sums of losses, with last axes (outputs, 2 limbs), and each tree's rows.
    """

    def shuffle_groups(self, part: Forest, first_tree: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """(trees, groups): how much a tree's loss rises with that group shuffled."""

    def shuffle_pairs(self, part: Forest, first_tree: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """(groups, groups). Plus its transpose, it is a pair's rise less that of each alone."""


class Residuals(Protocol):
    """An additive model's residuals, (rows, targets) int64. Only scored rows count."""

    def count_codes(self, feature: int) -> NDArray[Any]:
        """Count the rows with each of the feature's codes, and then those where it is missing."""

    def sum_bins(self, feature: int, bins: RankBins) -> NDArray[Any]:
        """(bins, targets): the sums of each bin's rows, but 0 for the fullest bin."""

    def subtract_heights(self, feature: int, bins: RankBins, heights: NDArray[Any]) -> None:
        """Take from each row its bin's `heights`, (bins, targets), which are 0 in the fullest."""

    def values(self) -> NDArray[Any]:
        """The table, on the host."""


class LeafIndex(Protocol):
    """Looks up the rows in each leaf. Threads may share one. `quantiles` are `slackened`."""

    def quantiles(self, predictor: Predictor, X: Matrix, quantiles: NDArray[Any]) -> Any:
        """(rows, outputs, quantiles) float64, where X lies. NaN for a row that meets no member."""

    def left_out_quantiles(self, sampler: Sampler, quantiles: NDArray[Any]) -> NDArray[Any]:
        """The same for the training rows, on the host. Each skips itself and its in-bag trees."""

    def nearest(self, leaves: NDArray[Any], n_nearest: int) -> NDArray[Any]:
        """(rows, n_nearest) uint64, on the host: each row's greatest keys, in any order, and zeros.

        A key is the number of trees in which the row meets a member, above `member_bits` bits that
        hold the member's complement.
        """


class Codes(Protocol):
    """A binned training matrix, laid out as its backend likes, and all the work that reads it."""

    def representatives(self, feature: int) -> NDArray[Any]:
        """The value of each of a feature's codes, on the host."""

    def on_host(self) -> HostCodes: ...

    def fingerprint(self) -> int:
        """A 64-bit hash of the codes and of the values that they stand for."""

    def select_features(self, features: NDArray[Any]) -> "Codes":
        """What `encode` would give for these ascending columns alone."""

    def grower(
        self,
        targets: NDArray[Any],
        rules: GrowthRules,
        weights: Weights = None,
        groups: RowGroups = None,
    ) -> Grower:
        """Prepare to grow trees on these codes. `targets` and `weights` are on the host.

        `targets` is (rows,) or, with several outputs, (rows, outputs). It holds uint16 class
        indices, from 0 in each output, or finite float64 with no -0.0. `weights` is float64,
        finite, not negative and not all zero.
        """

    def tally(self, held_out: HeldOut, voting: Voting) -> Tally: ...

    def shuffler(
        self, held_out: HeldOut, groups: Groups, loss: Loss, row_values: NDArray[Any]
    ) -> Shuffler:
        """Prepare to shuffle. Losses are against `row_values`: (rows, outputs or classes) int32."""

    def pruned_tally(self, held_out: HeldOut, prunings: Prunings) -> PrunedTally: ...

    def residuals(self, held_out: HeldOut, start: NDArray[Any]) -> Residuals: ...

    def shuffled_predictions(
        self, held_out: HeldOut, forest: Forest, voting: Voting, groups: Groups
    ) -> Iterator[NDArray[Any]]:
        """As `Tally.predictions`, from the CPU: unshuffled, and then with each group shuffled."""

    def trees_at_once(self, forest: Forest) -> int:
        """The most of this forest's trees to give a tally or a shuffler in one call."""


class Backend(Protocol):
    """A place to compute. Use it, and all that it makes, inside `activate()`."""

    @property
    def name(self) -> str:
        """`cpu` or `cuda:N`."""

    def activate(self) -> AbstractContextManager[object]:
        """Make this backend's device current on the calling thread."""

    def encode(self, X: Matrix, rules: GrowthRules | None = None) -> Codes:
        """Bin X, which may also be a `RowSource`. An infinite value raises `ValueError`.

        With the rules, a GPU refuses a fit that cannot work, and streams the codes from the
        host where it has no room to keep them.
        """

    def encode_to_host(self, X: Matrix) -> HostCodes:
        """Bin X into plain data, stored by row, for any backend to `load`."""

    def summarise(self, X: Matrix) -> Summary:
        """Find X's representatives: the first step of binning in parts. See core/host_codes.py."""

    def encode_against(self, summary: Summary, X: Matrix) -> NDArray[Any]: ...

    def load(self, codes: HostCodes, rules: GrowthRules | None = None) -> Codes: ...

    def predictor(self, forest: Forest) -> Predictor: ...

    def find_leaves(self, predictor: Predictor, X: Matrix, out: NDArray[Any]) -> None:
        """Write `predictor.apply(X)` to a host array of any unsigned type that is wide enough."""

    def leaf_index(self, rows: LeafRows) -> LeafIndex: ...

    def explainer(self, plan: ShapPlan) -> Explainer: ...
