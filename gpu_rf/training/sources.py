"""Where a fit's trees come from. This process is one source, and gpu_rf.dask has another."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from gpu_rf.backends.interface import Codes, Grower
from gpu_rf.core.sampler import bag_settings
from gpu_rf.forest import Forest
from gpu_rf.training.chunked_scoring import ChunkedScorer, needs_chunks
from gpu_rf.training.growth import grow_batches
from gpu_rf.training.pace import Pace
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.scoring import OutOfBagScorer, Scorer


class TreeSource(Protocol):
    """Holds a fit's codes and targets, and so can grow any of its trees and score them."""

    @property
    def plan(self) -> Plan: ...

    @property
    def device(self) -> str:
        """Where the trees grow, for `device_`."""

    @property
    def fingerprint(self) -> str:
        """A hash of the training data and the bags, from `fingerprint_of`."""

    def grow(self, trees: range, paced: bool = False) -> Iterator[Forest]:
        """The trees with these numbers, in order, some at a time. `paced` parts follow a `Pace`."""

    def scorer(self, n_kept: int) -> Scorer:
        """A scorer that stops no fit before `n_kept` trees. It refuses bags with none left out."""

    def release(self) -> None:
        """Free the memory that growth needed. What follows a fit may need it to predict."""


@dataclass(frozen=True)
class LocalSource:
    """Grows trees on this process's CPU, GPU or GPUs. Use it with its backend active."""

    recipe: Recipe
    plan: Plan
    codes: Codes
    device: str

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.plan, self.codes)

    @property
    def n_threads(self) -> int:
        """How many batches grow at once."""
        return self._grower.n_workers

    def grow(self, trees: range, paced: bool = False) -> Iterator[Forest]:
        return grow_batches(self._grower, trees, self._pace if paced else None)

    def scorer(self, n_kept: int) -> Scorer:
        kind = ChunkedScorer if needs_chunks(self.recipe, self.plan) else OutOfBagScorer
        return kind(self.recipe, self.plan, self.codes, n_kept)

    def release(self) -> None:
        vars(self).pop("_grower", None)

    @cached_property
    def _pace(self) -> Pace:
        return Pace(self.n_threads)

    @cached_property
    def _grower(self) -> Grower:
        return self.codes.grower(
            self.plan.targets, self.plan.rules, self.plan.weights, self.plan.groups
        )


def fingerprint_of(plan: Plan, codes: Codes) -> str:
    """A hash that is the same, on any backend, for the same training data and the same bags."""
    of_rows = zlib.crc32(bag_settings(plan.rules).encode())
    for by_row in (plan.targets, plan.weights, plan.groups):
        if by_row is not None:
            of_rows = zlib.crc32(np.ascontiguousarray(by_row).data, of_rows)
    return f"{codes.fingerprint():016x}{of_rows:08x}"
