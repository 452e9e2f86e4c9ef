"""The tables that a tree's draws are looked up in, unless all units are drawn alike.

A **unit** is what a draw takes: a row, or a group of rows. A **stratum** is the units that share
some of the draws: one class's, or else all. The strata's units lie end to end, each in a **slot**.
`Strata.drawn_slots` is the twin of `drawn_slot` in kernels/primitives/sampler.cuh.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core import streams
from gpu_rf.core.arrays import Floats, Ints, Shorts, slices
from gpu_rf.core.resting import CHANCE_PARTS, fair_share, rest_chances
from gpu_rf.core.rules import GrowthRules
from gpu_rf.kernels import constant, struct_dtype

FILE = "primitives/sampler.cuh"
MOST_TRIES, REST_STREAM = constant(FILE, "MOST_TRIES"), constant(FILE, "REST_STREAM")
DRAWS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Strata:
    records: NDArray[np.void]  # a `Stratum` for each that has draws
    with_replacement: bool
    # By slot. None if each unit's slot is its own number, if a stratum's slots are all as likely,
    # and if none ever rests.
    units: NDArray[np.uint32] | None
    bounds: NDArray[np.uint64] | None  # 63 random bits take the first slot with a greater bound
    rests: Shorts | None

    @staticmethod
    def of(
        rules: GrowthRules, units: Ints, classes: NDArray[Any] | None, weights: Floats | None
    ) -> "Strata":
        """`units` ascend. Each has a class if draws are by class, and perhaps a weight above 0."""
        n_draws = rules.n_draws or 0
        draws = np.array(rules.class_draws or [n_draws])
        sizes = np.array([len(units)])
        if classes is not None:
            order, sizes = classes.argsort(kind="stable"), np.bincount(classes, None, len(draws))
            units, weights = units[order], None if weights is None else weights[order]
        is_too_few = draws > sizes * (n_draws if rules.with_replacement else 1)
        if (is_too_few | (draws == 0) & (sizes > 0)).any():
            raise ValueError("These rows are not the ones that the bags were drawn from.")
        draws, sizes = draws[sizes > 0], sizes[sizes > 0]
        records = np.zeros(len(draws), struct_dtype(FILE, "Stratum"))
        records["n_draws"], records["first_draw"] = draws, np.cumsum(draws) - draws
        records["n_slots"], records["first_slot"] = sizes, np.cumsum(sizes) - sizes
        bounds = rests = None
        if not rules.with_replacement:
            shapes = np.array([streams.feistel_shape(size) for size in sizes.tolist()])
            records["height"], records["width"], records["round_pairs"] = shapes.T
        elif weights is not None or classes is not None:
            units, bounds, rests = _weigh_slots(rules, records, units, weights)
        is_own = np.array_equal(units, np.arange(len(units)))
        by_slot = None if is_own else units.astype(np.uint32)
        return Strata(records, rules.with_replacement, by_slot, bounds, rests)

    def drawn_units(self, bag_key: np.uint64) -> Iterator[Ints]:
        for slots in self.drawn_slots(bag_key):
            yield slots if self.units is None else self.units.take(slots).astype(np.int64)

    def drawn_slots(self, bag_key: np.uint64) -> Iterator[Ints]:
        """The slot of each of a tree's draws, some at a time and in any order."""
        for stratum in self.records:
            first, n_slots = int(stratum["first_slot"]), int(stratum["n_slots"])
            for some in slices(int(stratum["n_draws"]), DRAWS_AT_ONCE):
                draws = np.arange(some.start, some.stop, dtype=np.uint64)
                if not self.with_replacement:
                    key = streams.stream(bag_key, stratum["first_draw"])
                    yield streams.permute(key, draws, n_slots).astype(np.int64) + first
                    continue
                bits = streams.stream(bag_key, draws + stratum["first_draw"])
                if self.bounds is None:
                    yield streams.below(bits, n_slots).view(np.int64) + first
                else:
                    yield from self._weighted_slots(bag_key, stratum, self.bounds, bits)

    def draw_chances(self) -> Floats:
        """By slot: the chance that one of its stratum's draws tries it."""
        if self.bounds is None:
            return (1 / self.records["n_slots"]).repeat(self.records["n_slots"])
        widths, firsts = np.diff(self.bounds, prepend=np.uint64(0)), self.records["first_slot"]
        widths[firsts] = self.bounds[firsts]
        return np.multiply(widths, 2.0**-63, dtype=np.float64)

    def left_out_chances(self) -> Floats:
        """By slot: about the chance that a tree does not draw it."""
        sizes, chances = self.records["n_slots"], self.draw_chances()
        draws = self.records["n_draws"].repeat(sizes)
        if not self.with_replacement:
            return 1 - draws * chances
        with np.errstate(under="ignore"):
            missed = (1 - chances) ** draws
        # A unit that is all of its stratum is drawn even if it rests.
        is_alone = (sizes == 1).repeat(sizes)
        rests = 0 if self.rests is None else self.rests / CHANCE_PARTS * ~is_alone
        return rests + (1 - rests) * missed

    def most_expected_draws(self) -> float:
        """The draws that the likeliest unit expects in a tree in which very many others rest."""
        chances, most = self.draw_chances(), 0.0
        for stratum in self.records:
            slots = _slots(stratum)
            likeliest, awake = chances[slots].max(), 1.0
            if self.rests is not None:
                may_rest = chances[slots][self.rests[slots] > 0].sum()
                awake = max(1 - min(may_rest, may_rest / 2 + 64 * likeliest), likeliest)
            most = max(most, stratum["n_draws"] * likeliest / awake)
        return most

    def _weighted_slots(
        self, bag_key: np.uint64, stratum: np.void, bounds: NDArray[np.uint64], bits: streams.Keys
    ) -> Iterator[Ints]:
        first, own = int(stratum["first_slot"]), bounds[_slots(stratum)]
        for _ in range(MOST_TRIES):
            bits.sort()  # Searches in ascending order stay in cache.
            slots = own.searchsorted(bits >> 1, "right") + first
            if self.rests is None:
                yield slots
                return
            lots = streams.stream(bag_key, slots.view(np.uint64) + REST_STREAM) >> 48
            is_resting = lots < self.rests.take(slots)
            yield slots[~is_resting]
            if not len(bits := streams.stream(bits[is_resting], 0)):
                return
        yield own.searchsorted((bits >> 1) % (stratum["light_bound"] or 2**63), "right") + first


def _slots(stratum: np.void) -> slice:
    first = int(stratum["first_slot"])
    return slice(first, first + int(stratum["n_slots"]))


def _weigh_slots(
    rules: GrowthRules, records: NDArray[np.void], units: Ints, weights: Floats | None
) -> tuple[Ints, NDArray[np.uint64] | None, Shorts | None]:
    """The slots' units, bounds and rests. A stratum's light units, which never rest, come first."""
    units, bounds = units.copy(), np.empty(len(units), np.uint64)
    rests = np.zeros(len(units), np.uint16)
    share, are_equal = fair_share(len(units), rules.n_draws or 0), True
    for stratum in records:
        slots, n_draws = _slots(stratum), int(stratum["n_draws"])
        own = np.ones(len(units[slots])) if weights is None else weights[slots]
        # Rounding first keeps the last bits of the weights, and so their scale, out of the draws.
        whole = np.rint(own / own.max() * 2.0**32)
        if rules.rests_heavy_rows:
            np.maximum(whole, 1, out=whole)
            total = float(whole.sum(dtype=np.uint64))
            rests[slots] = rest_chances(whole * (n_draws / total), n_draws, share)
        # Without rests, these are the bags of format 1, which had bounds for any unequal weights.
        are_equal &= rules.rests_heavy_rows and whole.min() == whole.max()
        n_light = len(own) - np.count_nonzero(rests[slots])
        if n_light < len(own):
            order = (rests[slots] > 0).argsort(kind="stable")
            units[slots], rests[slots] = units[slots][order], rests[slots][order]
            # Where it is awake, a heavy unit makes up for the trees in which it rests.
            whole = np.rint(whole[order] / (1 - rests[slots] / CHANCE_PARTS))
        so_far = np.cumsum(whole.astype(np.uint64))
        bounds[slots] = (so_far / so_far[-1] * 2.0**63).astype(np.uint64)
        stratum["light_bound"] = bounds[slots][n_light - 1] if n_light else 0
    if rests.any():
        return units, bounds, rests
    return units, None if are_equal else bounds, None
