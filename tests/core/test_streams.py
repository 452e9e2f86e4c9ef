import numpy as np
import pytest
from scipy import stats

from gpu_rf.core import streams
from gpu_rf.core.sampler import Sampler
from gpu_rf.core.streams import feistel_shape
from gpu_rf.limits import MAX_FEATURES
from tests.reference import naive_forest

# The seeds are fixed, so a test that passes once always does.
UNLIKELY = 1e-4


def node_keys(count):
    return streams.stream(streams.tree_keys(0, range(count)), streams.ROOT_STREAM)


def assert_uniform(values, n_values):
    assert stats.chisquare(np.bincount(values, minlength=n_values)).pvalue > UNLIKELY


def test_stream_is_splitmix64():
    # The published outputs for this seed.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert streams.stream(1234567, np.arange(3)).tolist() == expected


@pytest.mark.parametrize("bound", [1, 3, 1000, 2**31 - 1])
def test_below_is_the_high_word_of_the_product(bound):
    bits = np.append(node_keys(500), np.array([0, 2**32 - 1, 2**64 - 1], np.uint64))
    assert streams.below(bits, bound).tolist() == [word * bound >> 64 for word in bits.tolist()]


@pytest.mark.parametrize("n_items", [1, 2, 7, 54, 1000, MAX_FEATURES])
def test_unpermute_finds_each_items_slot(n_items):
    keys, slots = node_keys(300), np.random.default_rng(0).integers(n_items, size=300)
    items = streams.permute(keys, slots, n_items)
    np.testing.assert_array_equal(streams.unpermute(keys, items, n_items), slots)


def test_bags_are_independent_multinomial_samples():
    n_rows = 100_000
    keys = streams.stream(streams.tree_keys(0, range(4)), streams.BAG_STREAM)
    counts = np.array([Sampler(0, n_rows, n_rows).row_weights(key) for key in keys])
    assert (counts.sum(axis=1) == n_rows).all()
    shares = stats.binom.pmf(np.arange(6), n_rows, 1 / n_rows)
    expected = np.append(shares, 1 - shares.sum()) * counts.size
    assert stats.chisquare(np.bincount(np.minimum(counts, 6).ravel()), expected).pvalue > UNLIKELY
    trees_and_neighbours = np.vstack([counts, np.roll(counts[0], 1)])
    assert np.abs(np.corrcoef(trees_and_neighbours) - np.eye(5)).max() < 4 / np.sqrt(n_rows)


def test_every_row_is_drawn_equally_often():
    assert stats.chisquare(Sampler(0, 37, 300_000).row_weights(node_keys(1)[0])).pvalue > UNLIKELY


@pytest.mark.parametrize("n_items", [1, 2, 3, 5, 16, 17, 54, 257, 784, 5000])
def test_permute_gives_permutations(n_items):
    items = streams.permute(node_keys(20)[:, None], np.arange(n_items), n_items)
    assert (np.sort(items, axis=1) == np.arange(n_items)).all()


@pytest.mark.parametrize("n_items", [1, 2, 7, 17, 300, MAX_FEATURES - 1, MAX_FEATURES])
def test_permute_equals_the_plain_definition(n_items):
    keys, slots = node_keys(100), np.arange(100) * 7919 % n_items
    pairs = zip(keys.tolist(), slots.tolist(), strict=True)
    expected = [naive_forest.feature_at(key, slot, n_items) for key, slot in pairs]
    assert streams.permute(keys, slots, n_items).tolist() == expected


@pytest.mark.parametrize("n_items", [3, 4, 5, 6, 10, 16, 17, 20, 28, 54, 257])
def test_every_pair_of_items_is_as_likely_at_two_slots(n_items):
    # Neighbours in a row of the grid, in a column, and two cells that are neither.
    slots = np.array([[0], [1], [feistel_shape(n_items)[1]], [n_items - 1]])
    first, *others = streams.permute(node_keys(400_000), slots, n_items).astype(np.int64)
    for other in others:
        gap = (other - first) % n_items - 1
        assert_uniform(gap, n_items - 1)
        assert_uniform(first * (n_items - 1) + gap, n_items * (n_items - 1))


def test_a_child_draws_independently_of_its_parent_and_sibling():
    parent, slot = node_keys(100_000), np.zeros(1, np.int64)
    family = parent, streams.stream(parent, 0), streams.stream(parent, 1)
    first, left, right = (streams.permute(keys, slot, 10) for keys in family)
    assert_uniform(first * 100 + left * 10 + right, 1000)
