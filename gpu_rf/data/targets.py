"""Turn y into what the backends take: class indices, or finite float64 values."""

from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_rf.data.columns import Levels
from gpu_rf.limits import MAX_CLASSES, MAX_TARGET

Labels = NDArray[Any]
ClassIndices = NDArray[np.uint16]

# Most classes show up in a sample of this many labels.
SAMPLED_LABELS = 4096


class TextLabels(NamedTuple):
    """A 1-D y that its own library has factorised, which spares a Python string for each row."""

    found: Levels
    ndim: int = 1

    @property
    def size(self) -> int:
        return len(self.found.codes)

    def encoded(self) -> tuple[Labels, ClassIndices]:
        """As `encode_labels`. A dictionary may list labels that no row has, or one label twice."""
        codes, distinct = self.found
        is_used = np.bincount(codes, minlength=len(distinct)) > 0
        index_of_code = np.zeros(len(distinct), np.uint16)
        classes, index_of_code[is_used] = encode_labels(np.array(distinct, object)[is_used])
        return classes, index_of_code.take(codes)


def encode_labels(y: Labels) -> tuple[Labels, ClassIndices]:
    """The ascending distinct labels, in y's dtype, and each row's index among them."""
    if y.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = y.astype(np.int32)
        if (whole == y).all():
            classes, indices = encode_labels(whole)
            return classes.astype(y.dtype), indices
    if y.dtype.kind in "biu" and int(y.max()) - int(low := y.min()) < MAX_CLASSES:
        return _encode_by_offset(y, low)
    return _encode_by_hash(y) if y.dtype == object else _encode_by_search(y)


def encode_outputs(
    y: Labels | TextLabels, known: Sequence[Labels] | None = None
) -> tuple[list[Labels], ClassIndices]:
    """`encode_labels` for each output of y. With `known` classes, y must keep to those."""
    if isinstance(y, TextLabels):
        encoded = [y.encoded()]
    else:
        encoded = [encode_labels(output) for output in y.reshape(len(y), -1).T]
        if y.dtype == object:
            classes, indices = zip(*encoded, strict=True)
            encoded = list(zip(_in_plain_dtypes(classes), indices, strict=True))
    if known is not None:
        encoded = [_among(labels, *found) for labels, found in zip(known, encoded, strict=True)]
    classes, indices = zip(*encoded, strict=True)
    if (n_classes := sum(map(len, classes))) > MAX_CLASSES:
        raise ValueError(
            f"The outputs of y have {n_classes:,} classes in all, and the limit is {MAX_CLASSES:,}."
        )
    return list(classes), indices[0] if y.ndim == 1 else np.stack(indices, axis=1)


def regression_targets(y: NDArray[Any]) -> NDArray[np.float64]:
    """A float64 copy of y, with 0.0 for -0.0."""
    if y.dtype.kind not in "biufO":
        raise ValueError(f"A regressor needs numbers in y, and y has the dtype {y.dtype}.")
    try:
        targets = y.astype(np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"A regressor needs numbers in y: {error}") from None
    targets += 0.0
    largest = np.maximum(targets.max(), -targets.min())
    if np.isnan(largest):
        raise ValueError("Input y contains NaN. Drop the rows that have no target.")
    if np.isinf(largest):
        raise ValueError("Input y contains infinity.")
    if largest > MAX_TARGET:
        raise ValueError(f"y reaches {largest:g} in size, and the limit is {MAX_TARGET:g}.")
    return targets


def check_counts(targets: NDArray[np.float64], weights: NDArray[np.float64] | None) -> None:
    """Refuse targets that have no Poisson deviance."""
    if targets.min() < 0:
        raise ValueError(
            "Some value(s) of y are negative which is not allowed for Poisson regression."
        )
    if not (targets if weights is None else targets[weights > 0]).any():
        raise ValueError(
            "Sum of y is not strictly positive which is necessary for Poisson regression."
        )


def _in_plain_dtypes(classes: Sequence[Labels]) -> Sequence[Labels]:
    """Give each output's classes a NumPy dtype, if they are numbers held as Python objects.

    Nullable and extension dtypes arrive so, and scikit-learn's metrics refuse such arrays.
    """
    plain = list(map(_in_plain_dtype, classes))
    # Predictions share one array, in which a float would round a large integer.
    is_exact = np.concatenate(plain).tolist() == np.concatenate(classes).tolist()
    return plain if is_exact else classes


def _in_plain_dtype(labels: Labels) -> Labels:
    # A user's own type, such as an IntEnum, stays as it is.
    is_plain = (
        type(label) in (int, float, bool, Decimal) or isinstance(label, np.number | np.bool_)
        for label in labels
    )
    if not all(is_plain):
        return labels
    values = [int(label) if isinstance(label, Decimal) else label for label in labels]
    fits_unsigned = values[0] >= 0 and isinstance(values[-1], int) and 2**63 <= values[-1] < 2**64
    return np.array(values, np.uint64 if fits_unsigned else None)


def _among(known: Labels, classes: Labels, indices: ClassIndices) -> tuple[Labels, ClassIndices]:
    index_of = {label: index for index, label in enumerate(known.tolist())}
    labels = classes.tolist()
    if new := [label for label in labels if label not in index_of]:
        raise ValueError(
            f"y has the class {new[0]!r}, which the trees that warm_start keeps have never seen. "
            "Fit with warm_start=False."
        )
    return known, np.array([index_of[label] for label in labels], np.uint16)[indices]


def _encode_by_offset(y: Labels, low: Any) -> tuple[Labels, ClassIndices]:
    """Encode integers that lie close together. Wrap-around leaves their differences right."""
    offsets = np.subtract(y, low, dtype=np.uint16, casting="unsafe")
    n_offsets = int(offsets.max()) + 1
    present = np.flatnonzero(np.bincount(offsets)) if n_offsets > 2 else np.arange(n_offsets)
    classes = present.astype(y.dtype) + low
    if len(present) == n_offsets:
        return classes, offsets
    index_of_offset = np.zeros(n_offsets, np.uint16)
    index_of_offset[present] = np.arange(len(present))
    return classes, index_of_offset.take(offsets)


def _encode_by_search(y: Labels) -> tuple[Labels, ClassIndices]:
    """Look each label up among the classes of a sample, so that y itself is never sorted."""
    classes = np.unique(y[:: len(y) // SAMPLED_LABELS + 1])
    _check_classes(classes)
    indices = np.searchsorted(classes, y)
    unseen = y[classes.take(indices, mode="clip") != y]
    if len(unseen):
        classes = np.union1d(classes, unseen)
        _check_classes(classes)
        indices = np.searchsorted(classes, y)
    return classes, indices.astype(np.uint16)


def _encode_by_hash(y: Labels) -> tuple[Labels, ClassIndices]:
    """Encode Python objects through a dict, since they are slow to compare."""
    try:
        distinct = set(y)
        classes = np.fromiter(distinct, object, len(distinct))
        _check_classes(classes)
        classes.sort()
    except TypeError as error:
        raise ValueError(
            f"The labels in y must be of one sortable type, with none missing: {error}"
        ) from None
    index_of = {label: index for index, label in enumerate(classes)}
    return classes, np.fromiter(map(index_of.__getitem__, y), np.uint16, len(y))


def _check_classes(classes: Labels) -> None:
    if classes.dtype.kind not in "biuSU":
        for label in classes[: MAX_CLASSES + 1]:
            _check_label(label)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "For a numeric target, use RandomForestRegressor."
        )


def _check_label(label: Any) -> None:
    if label is None or label != label:
        raise ValueError("Input y contains NaN or None. Drop the rows that have no label.")
    if isinstance(label, Real) and not isinstance(label, Integral):
        if np.isinf(float(label)):
            raise ValueError("Input y contains infinity.")
        if label % 1:
            raise ValueError(
                f"Unknown label type: continuous. y holds {label}, and a classifier needs "
                "discrete classes. For a numeric target, use RandomForestRegressor."
            )
