"""What `evaluate` says of one output of a classifier."""

from dataclasses import dataclass
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import metrics

from gpu_rf.cli.console import log, show_rows
from gpu_rf.data.targets import Labels

# With more classes, text shows only the worst of them, and the commonest mistakes.
MOST_CLASSES_SHOWN = 20
# Average precision ranks all rows by each class's share. This bounds the shares kept that are not
# 0, for more than two classes.
MOST_SHARES = 2**25
# Log loss holds a share this far from 0 and 1, as scikit-learn's does.
LEAST_SHARE = float(np.finfo(np.float64).eps)
UNKNOWN = "(not in the model)"


@dataclass(frozen=True)
class ClassReport:
    target: str
    scores: dict[str, float]
    classes: list[dict[str, Any]]
    # Weights, by true and predicted class. The last row is for labels that the model lacks.
    confusion: sparse.coo_array

    def cells(self) -> list[dict[str, Any]]:
        """The confusion matrix's cells that are not 0."""
        labels, cells = [*(own["label"] for own in self.classes), None], self.confusion
        return [
            {"true": labels[true], "predicted": labels[predicted], "rows": _count(weight)}
            for true, predicted, weight in zip(cells.row, cells.col, cells.data, strict=True)
        ]

    def show(self) -> None:
        classes, is_many = self.classes, len(self.classes) > MOST_CLASSES_SHOWN
        click.echo()
        if is_many:
            present = [own for own in classes if own["rows"]]
            classes = sorted(present, key=lambda own: own["recall"])[:MOST_CLASSES_SHOWN]
            click.echo(f"The lowest in recall, of {len(self.classes):,} classes. --json has all.")
        names = list(classes[0])[1:]
        rows = ([str(own["label"]), *(_figure(own[name]) for name in names)] for own in classes)
        show_rows([[self.target, *names], *rows])
        click.echo()
        show_rows(self._mistakes() if is_many else self._matrix())

    def _matrix(self) -> list[list[Any]]:
        labels = [str(own["label"]) for own in self.classes]
        pairs = zip([*labels, UNKNOWN], self.confusion.toarray(), strict=True)
        rows = [[label, *map(_count, weights)] for label, weights in pairs]
        return [["true \\ predicted", *labels], *(rows if any(rows[-1][1:]) else rows[:-1])]

    def _mistakes(self) -> list[list[Any]]:
        wrong = [cell for cell in self.cells() if cell["true"] != cell["predicted"]]
        commonest = sorted(wrong, key=lambda cell: -cell["rows"])[:MOST_CLASSES_SHOWN]
        rows = (
            [UNKNOWN if true is None else str(true), str(predicted), weight]
            for true, predicted, weight in map(dict.values, commonest)
        )
        return [["true", "most often mistaken for", "rows"], *rows]


class ClassGuesses:
    """Gathers a model's answers, a chunk of rows at a time. Classes go by their numbers."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels.tolist()
        self._number_of = {label: number for number, label in enumerate(self._labels)}
        self._rows: list[tuple[NDArray[Any], ...]] = []
        self._shares: list[sparse.csr_array] = []
        self._n_shares = 0

    def add(self, y: NDArray[Any], shares: NDArray[np.float64]) -> None:
        unknown = len(self._labels)
        true = np.array([self._number_of.get(label, unknown) for label in y.tolist()], np.intp)
        own = shares[np.arange(len(y)), true % unknown] * (true < unknown)
        self._rows.append((true, shares.argmax(axis=1), own))
        self._n_shares += int(np.count_nonzero(shares))
        if self._n_shares <= MOST_SHARES or unknown <= 2:
            self._shares.append(sparse.csr_array(shares))
        else:
            self._shares.clear()

    def report(self, target: str, weight: NDArray[np.float64]) -> ClassReport:
        true, guessed, own = map(np.concatenate, zip(*self._rows, strict=True))
        labels, n_classes = self._labels, len(self._labels)
        if (true[weight > 0] == n_classes).all():
            raise ValueError(f"No label in {target!r} is one of the model's, such as {labels[0]}.")
        confusion = sparse.csr_array((weight, (true, guessed)), (n_classes + 1, n_classes))
        confusion.eliminate_zeros()
        totals, right = confusion.sum(axis=1), np.append(confusion.diagonal(), 0)
        with np.errstate(invalid="ignore"):
            recalls, precisions = right / totals, right[:-1] / confusion.sum(axis=0)
        losses = -np.log(np.clip(own, LEAST_SHARE, 1 - LEAST_SHARE))
        scores = {
            "accuracy": right.sum() / totals.sum(),
            "balanced_accuracy": np.nanmean(recalls),
            "log_loss": np.average(losses, weights=weight),
        }
        columns = {
            "label": labels,
            "rows": list(map(_count, totals[:-1])),
            "precision": precisions.tolist(),
            "recall": recalls[:-1].tolist(),
        }
        if self._shares:
            overall, columns["average_precision"] = self._rankings(true, weight, totals > 0)
            scores |= overall
        else:
            log(f"Left out the average precision of {target!r}: it has too many rows and classes.")
        by_class = zip(*columns.values(), strict=True)
        classes = [dict(zip(columns, values, strict=True)) for values in by_class]
        return ClassReport(target, scores, classes, confusion.tocoo())

    def _rankings(
        self, true: NDArray[Any], weight: NDArray[np.float64], is_present: NDArray[np.bool_]
    ) -> tuple[dict[str, float], list[float]]:
        """The scores of how shares rank the rows, and each class's average precision."""
        shares, totals = sparse.vstack(self._shares, format="csc"), np.bincount(true, weight)
        by_class = np.full(len(self._labels), np.nan)
        for number in np.flatnonzero(is_present[:-1]):
            entries = slice(*shares.indptr[number : number + 2])
            rows = shares.indices[entries]
            is_own, kept = true[rows] == number, weight[rows]
            # Two rows stand for all those with a share of 0: the class's own, and the others.
            own_rest = totals[number] - kept[is_own].sum()
            rest = np.maximum([own_rest, totals.sum() - kept.sum() - own_rest], 0)
            by_class[number] = metrics.average_precision_score(
                np.append(is_own, [True, False]),
                np.append(shares.data[entries], [0, 0]),
                sample_weight=np.append(kept, rest),
            )
        if len(self._labels) != 2:
            return {"average_precision": float(np.nanmean(by_class))}, by_class.tolist()
        scores = {"average_precision": by_class[self._number_of.get(1, 1)]}
        if is_present.tolist() == [True, True, False]:
            last = shares[:, [1]].toarray().ravel()
            scores["roc_auc"] = metrics.roc_auc_score(true == 1, last, sample_weight=weight)
        return scores, by_class.tolist()


def _count(weight: float) -> int | float:
    """A sum of weights, which is a number of rows unless they are weighted."""
    return int(weight) if float(weight).is_integer() and weight < 2**53 else float(weight)


def _figure(value: float) -> Any:
    return "-" if np.isnan(value) else value
