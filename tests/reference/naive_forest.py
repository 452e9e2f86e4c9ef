"""The algorithm's docs from codes to forest, a node and a candidate at a time, in plain Python.

It shares with the backends only what the docs leave to the code: integer weights, and the order of
levels given their sums.
"""

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gpu_rf.core.categories import LevelRanker, level_keys
from gpu_rf.core.criteria import Criterion, log2_table
from gpu_rf.core.sampler import BagBalancer, Sampler
from gpu_rf.core.streams import feistel_shape
from gpu_rf.forest import Forest

CRITERIA = [Criterion.TWO_CLASS_GINI, Criterion.GINI, Criterion.ENTROPY, Criterion.VARIANCE]
# For seeds, and to look up each criterion's test data.
PLACE_OF = {criterion: place for place, criterion in enumerate(Criterion)}
LOG2 = log2_table().tolist()


def stream(key, index):
    bits = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def feature_at(key, slot, n_features):
    def scramble(value, round_number, size):
        bits = (value * 0x9E3779B1 + key + round_number * (key >> 32)) % 2**32
        bits = (bits ^ bits >> 16) * 0x7FEB352D % 2**32
        bits = (bits ^ bits >> 15) * 0x846CA68B % 2**32
        return (bits >> 16) * size >> 16

    height, width, round_pairs = feistel_shape(n_features)
    cell = slot
    while True:
        row, column = divmod(cell, width)
        for pair in range(round_pairs):
            row = (row + scramble(column, 2 * pair, height)) % height
            column = (column + scramble(row, 2 * pair + 1, width)) % width
        cell = row * width + column
        if cell < n_features:
            return (cell + (stream(key, 2) * n_features >> 64)) % n_features


def tree_key(rules, tree):
    return stream(stream(rules.seed, 0), tree)


def unit_interval(bits):
    return (bits >> 32) * 2.0**-32


def bag(rules, tree, n_rows, weights=None, groups=None, targets=None):
    """Each distinct row's weight. Only the tables are the sampler's."""
    sampler = Sampler.of(rules, n_rows, weights, groups, targets)
    fixed = [1] * n_rows if sampler.fixed_weights is None else sampler.fixed_weights.tolist()
    if rules.n_draws is None:
        return +Counter(dict(enumerate(fixed)))
    key, strata = stream(tree_key(rules, tree), 0), sampler.strata
    units = range(n_rows) if groups is None else sampler.groups.tolist()
    if strata is None:
        n_units = max(units) + 1
        drawn = Counter(stream(key, draw) * n_units >> 64 for draw in range(rules.n_draws))
    else:
        slots = (slot for record in strata.records for slot in drawn_slots(strata, record, key))
        drawn = Counter(slot if strata.units is None else int(strata.units[slot]) for slot in slots)
    return +Counter({row: drawn[unit] * fixed[row] for row, unit in enumerate(units)})


def drawn_slots(strata, record, key):
    light_bound, first_draw, n_draws, first, n_slots = record.tolist()[:5]
    bounds = None if strata.bounds is None else strata.bounds[first : first + n_slots].tolist()
    for draw in range(n_draws):
        bits = stream(key, first_draw + draw)
        if not strata.with_replacement:
            yield first + feature_at(stream(key, first_draw), draw, n_slots)
        elif bounds is None:
            yield first + (bits * n_slots >> 64)
        else:
            for _ in range(16):
                slot = first + bisect_right(bounds, bits >> 1)
                if strata.rests is None or stream(key, 2**32 + slot) >> 48 >= strata.rests[slot]:
                    break
                bits = stream(bits, 0)
            else:
                slot = first + bisect_right(bounds, (bits >> 1) % (light_bound or 2**63))
            yield slot


def balanced(counts, balancer):
    draws = np.zeros((1, balancer.n_groups), np.int64)
    for row, count in counts.items():
        draws[0, balancer.group_of_row[row]] += count
    multiplier = balancer.multipliers(draws)[0][balancer.group_of_row].tolist()
    return {row: count * multiplier[row] for row, count in counts.items()}


def f32(number):
    """Round once. A large integer would be rounded twice on its way through a float64."""
    if isinstance(number, int) and (extra := abs(number).bit_length() - 50) > 0:
        inexact = number % 2**extra != 0
        number = (number >> extra | inexact) << extra
    return np.float32(float(number))


def n_log_n(n):
    shift = max(0, n.bit_length() - 13)
    i = n >> shift
    return n * ((shift << 26) + LOG2[i] + ((LOG2[i + 1] - LOG2[i]) * (n - (i << shift)) >> shift))


def log(value):
    f, k = math.frexp(value)
    if f < 0.75:
        f, k = 2 * f, k - 1
    u, p = (f - 1) / (f + 1), 1 / 21
    for j in range(19, 0, -2):
        p = p * (u * u) + 1 / j
    return k * 0.6931471805599453 + 2 * u * p


def target_sum(side):
    return sum(target * weight for target, weight in side.items())


def excess(criterion, left, right):
    """The docs' `d`."""
    wl, sl = left.total(), target_sum(left)
    w, s = wl + right.total(), sl + target_sum(right)
    if not criterion.is_regression:
        return sl * w - s * wl
    m = s // w
    return sl - m * wl - ((((s - m * w) << 32) // w) * wl >> 32)


def poisson_score(left, right):
    sl, sr = target_sum(left), target_sum(right)
    if sl == sr == 0:
        return f32(0)
    if sl == 0 or sr == 0:
        return None
    m = float(sl + sr) / (left.total() + right.total())
    x = sl * log(float(sl) / left.total() / m) + sr * log(float(sr) / right.total() / m)
    return f32(x if x >= 2.0**-60 else 0)


def output_score(criterion, left, right):
    """Of two children, each a Counter of weight by class or by rescaled target. None forbids."""
    wl, wr = left.total(), right.total()
    if criterion == Criterion.POISSON:
        return poisson_score(left, right)
    if criterion in (Criterion.TWO_CLASS_GINI, Criterion.VARIANCE):
        d = excess(criterion, left, right)
        return f32(d) * f32(d) / (f32(wl) * f32(wr))
    node, w = left + right, wl + wr
    if criterion == Criterion.ENTROPY:
        e, el, er = (
            n_log_n(c.total()) - sum(map(n_log_n, c.values())) for c in (node, left, right)
        )
        return f32(max(0, e - el - er))
    q, ql, qr = (float(sum(n * n for n in c.values())) for c in (node, left, right))
    return f32(max(0.0, w * (ql * wr + qr * wl) - q * (float(wl) * wr))) / (f32(wl) * f32(wr))


def score(criterion, outputs):
    """`outputs` has each output's two children."""
    total = f32(0)
    for left, right in outputs:
        if (value := output_score(criterion, left, right)) is None:
            return None
        total += value
    return float((total.view(np.uint32) >> 4 << 4).view(np.float32))


def gain(criterion, best_score, weight, step):
    return {
        Criterion.TWO_CLASS_GINI: best_score * 2 / weight,
        Criterion.GINI: best_score / weight,
        Criterion.ENTROPY: best_score * 2.0**-26,
        Criterion.VARIANCE: best_score * weight * step * step,
        Criterion.POISSON: best_score * step,
    }[criterion]


def step_of(extent, n_bits):
    return 2.0 ** (max(-990, math.frexp(extent)[1] if extent else -990) - n_bits)


def rescaled(criterion, outputs):
    """The step, and each output's integer target by row."""
    if criterion == Criterion.VARIANCE:
        step = step_of(max(max(y.values()) - min(y.values()) for y in outputs), 24)
        origins = [min(y.values()) for y in outputs]
        return step, [
            {row: math.floor((target - y_min) / step) for row, target in y.items()}
            for y, y_min in zip(outputs, origins, strict=True)
        ]
    if criterion == Criterion.POISSON:
        step = step_of(max(max(y.values()) for y in outputs), 31)
        return step, [{row: math.ceil(target / step) for row, target in y.items()} for y in outputs]
    return 1.0, outputs


def buckets_of(codes, low, high):
    shift = 0
    while (high - low) >> shift >= 256:
        shift += 1
    return {row: (code - low) >> shift for row, code in codes.items()}


@dataclass
class Node:
    weights: dict
    split: tuple | None = (
        None  # feature, left code, right code, missing left, gain, share of the gap
    )
    children: list = field(default_factory=list)
    left_ranks: list | None = None  # whether each rank goes left, if the split has a set


class NaiveTree:
    def __init__(self, codes, targets, rules, weights, number):
        self.columns, self.n_codes = codes.columns.tolist(), codes.n_codes.tolist()
        self.values = [codes.representatives(f).tolist() for f in range(codes.n_features)]
        self.outputs, self.rules = targets.reshape(len(targets), -1).T.tolist(), rules
        self.key = tree_key(rules, number)
        rows = bag(rules, number, len(targets), weights)
        if rules.balance_bags:
            rows = balanced(rows, BagBalancer(targets, rules))
        self.level_rank, self.n_levels = np.empty(0, np.uint16), dict(rules.categorical)
        if rules.categorical:
            self.rank_levels(
                LevelRanker(codes, codes.n_features, targets, rules, weights), rows, number
            )
        self.root_weight = sum(rows.values())
        ranges = {feature: (0, n - 1) for feature, n in enumerate(self.n_codes)}
        self.nodes = [self.node(rows, stream(self.key, 1), 0, ranges)]
        for node in self.nodes:
            self.nodes.extend(node.children)

    def rank_levels(self, ranker, rows, number):
        """Put each categorical code's rank in its place."""
        trees, sums = range(number, number + 1), np.zeros((1, ranker.table_size, 3), np.int64)
        scores = ranker.row_values[number % self.rules.n_outputs]
        if self.rules.n_classes:
            scores = ranker.class_scores(trees)[0][scores]
        starts = dict(zip(ranker.features.tolist(), ranker.starts.tolist(), strict=False))
        for feature, start in starts.items():
            for row, code in self.present(rows, feature).items():
                sums[0, start + code] += [1, int(scores[row]), int(scores[row]) ** 2]
        ranks = ranker.ranks(trees, sums)
        for feature, start in starts.items():
            for row, code in self.present(rows, feature).items():
                self.columns[feature][row] = int(ranks[0, start + code])
        self.scores, self.tree_ranks, tables = scores.tolist(), {}, []
        for feature, start in starts.items():
            self.tree_ranks[feature] = list(self.columns[feature])
            tables.append(np.full(self.n_levels[feature], 0xFFFF, np.uint16))
            for code, level in enumerate(self.values[feature]):
                rank = ranks[0, start + code]
                stored = rank if self.has_sets(feature) else self.values[feature][rank]
                tables[-1][int(level)] = stored
        self.level_rank = np.concatenate(tables)

    def has_sets(self, feature):
        return 3 <= self.n_levels.get(feature, 0) <= 256

    def order_levels(self, rows, feature):
        """Give these rows their levels' places in the node's order. Returns each rank's key."""
        n_ranks, ranks = self.n_codes[feature], self.tree_ranks[feature]
        rows, sums = [row for row in rows if ranks[row] != n_ranks], np.zeros((3, n_ranks), int)
        for row in rows:
            sums[:, ranks[row]] += [1, self.scores[row], self.scores[row] ** 2]
        keys = level_keys(sums, np.array([n_ranks]), np.arange(n_ranks), n_ranks).tolist()
        in_order = sorted({keys[ranks[row]] for row in rows})
        for row in rows:
            self.columns[feature][row] = in_order.index(keys[ranks[row]])
        return keys

    def left_ranks(self, keys, feature, left, right):
        ranks = self.tree_ranks[feature]
        last_left = max(keys[ranks[row]] for row in self.present(left, feature))
        rights = [keys[ranks[row]] for row in self.present(right, feature)]
        goes_left = [not rights or key - last_left <= min(rights) - key for key in keys]
        return goes_left + [False] * (self.n_levels[feature] - len(keys))

    def node(self, weights, key, depth, ranges):
        rules, node = self.rules, Node(weights)
        outputs = [{row: y[row] for row in weights} for y in self.outputs]
        if (
            depth == rules.max_depth
            or len(weights) < max(rules.min_samples_split, 2 * rules.min_samples_leaf)
            or all(len(set(y.values())) == 1 for y in outputs)
        ):
            return node
        step, outputs = rescaled(rules.criterion, outputs)

        best, keys = None, {}
        for feature in self.tried_features(weights, key):
            if self.has_sets(feature):
                keys[feature] = self.order_levels(weights, feature)
            share = unit_interval(stream(key, 4 + feature))
            for left, missing_left in self.candidates(weights, feature, ranges[feature], share):
                value = self.candidate_score(weights, outputs, feature, left)
                if value is not None and (best is None or value > best[0]):
                    best = value, feature, left, missing_left
        if best is None:
            return node
        value, feature, left_rows, missing_left = best
        weight = sum(weights.values())
        best_gain = gain(rules.criterion, value, weight, step) / len(outputs)
        if best_gain < rules.min_gain_per_weight * self.root_weight:
            return node

        left = {row: weight for row, weight in weights.items() if row in left_rows}
        right = {row: weight for row, weight in weights.items() if row not in left_rows}
        left_code = max(self.present(left, feature).values())
        right_code = min(self.present(right, feature).values(), default=self.n_codes[feature])
        if len(self.present(weights, feature)) == len(weights):
            missing_left = sum(left.values()) > sum(right.values())
            if feature in self.n_levels:
                missing_left = unit_interval(stream(key, 3)) * weight < sum(left.values())
        low, high = ranges[feature]
        if self.has_sets(feature):
            node.left_ranks = self.left_ranks(keys[feature], feature, left, right)
        narrowed = [(low, high)] * 2 if node.left_ranks else [(low, left_code), (right_code, high)]
        gap = stream(stream(self.key, 2), weight << 32 | left_code << 16 | right_code)
        share = unit_interval(gap) if rules.random_thresholds else 0.5
        node.split = feature, left_code, right_code, missing_left, best_gain, share
        node.children = [
            self.node(left, stream(key, 0), depth + 1, ranges | {feature: narrowed[0]}),
            self.node(right, stream(key, 1), depth + 1, ranges | {feature: narrowed[1]}),
        ]
        return node

    def candidate_score(self, weights, outputs, feature, left):
        rules, children = self.rules, []
        if min(len(left), len(weights) - len(left)) < rules.min_samples_leaf:
            return None
        for y in outputs:
            children.append((Counter(), Counter()))
            for row, weight in weights.items():
                children[-1][row not in left][y[row]] += weight
        least_weight = math.ceil(rules.min_weight_fraction_leaf * self.root_weight)
        if min(side.total() for side in children[0]) < least_weight:
            return None
        if rules.monotonic and rules.monotonic[feature] * excess(rules.criterion, *children[0]) > 0:
            return None
        return score(rules.criterion, children)

    def present(self, rows, feature):
        """The code of each row that is not missing."""
        column = self.columns[feature]
        return {row: column[row] for row in rows if column[row] != self.n_codes[feature]}

    def tried_features(self, rows, key):
        order = [feature_at(key, place, len(self.columns)) for place in range(len(self.columns))]
        varying = [f for f in order if len({self.columns[f][row] for row in rows}) > 1]
        return varying[: self.rules.max_features]

    def candidates(self, rows, feature, inherited, share):
        """The rows that go left, and whether the missing ones do, in the order that wins ties."""
        codes = self.present(rows, feature)
        if not codes:
            return
        low, high = min(codes.values()), max(codes.values())
        buckets = buckets_of(codes, *inherited)
        if self.rules.random_thresholds:
            value = self.values[feature]
            t = value[low] * (1 - share) + value[high] * share
            cut = max((code for code in range(low, high) if value[code] < t), default=low)
            buckets = {row: code > cut for row, code in codes.items()}
        elif len(rows) <= self.rules.measured_rows or len(set(buckets.values())) == 1:
            buckets = buckets_of(codes, low, high)
        missing = set(rows) - set(codes)
        for last in sorted(set(buckets.values())):
            left = {row for row, bucket in buckets.items() if bucket <= last}
            yield left, False
            if missing:
                yield left | missing, True

    def leaf_classes(self, weights):
        classes = Counter()
        for output, y in enumerate(self.outputs):
            for row, weight in weights.items():
                classes[sum(self.rules.output_classes[:output]) + y[row]] += weight
        return sorted(classes.items())

    def leaf_means(self, weights):
        for y in self.outputs:
            y_min, y_max = min(y[row] for row in weights), max(y[row] for row in weights)
            step = step_of(y_max - y_min, 31)
            total = sum(w * round((y[row] - y_min) / step) for row, w in weights.items())
            yield y_min + float(total) / sum(weights.values()) * step


def naive_forest(codes, targets, rules, trees, weights=None):
    """The trees with these numbers, before any pruning or clipping. `codes` is a `HostCodes`."""
    grown = [NaiveTree(codes, targets, rules, weights, number) for number in trees]
    nodes = [node for tree in grown for node in tree.nodes]
    splits = [node.split for node in nodes if node.split]
    leaves = [node.weights for node in nodes if not node.split]
    feature, left_code, right_code = (np.array([s[i] for s in splits], np.int32) for i in range(3))
    classes = [grown[0].leaf_classes(leaf) for leaf in leaves if rules.n_classes]
    means = [mean for leaf in leaves if not rules.n_classes for mean in grown[0].leaf_means(leaf)]
    threshold = codes.summary.thresholds(
        feature, left_code, right_code, np.array([s[5] for s in splits])
    )
    sets = [node.left_ranks for node in nodes if node.split]
    threshold[[bits is not None for bits in sets]] = np.nan
    octets = [octet for bits in sets if bits for octet in np.packbits(bits, bitorder="little")]
    return Forest(
        n_features=codes.n_features,
        n_classes=rules.n_classes,
        n_outputs=rules.n_outputs,
        output_classes=rules.output_classes,
        categorical=rules.categorical,
        level_rank=np.concatenate([tree.level_rank for tree in grown]),
        tree_size=np.array([len(tree.nodes) for tree in grown], np.int64),
        is_split=np.array([node.split is not None for node in nodes]),
        weight=np.array([sum(node.weights.values()) for node in nodes], np.uint32),
        feature=feature,
        threshold=threshold,
        rank_sets=np.array(octets, np.uint8),
        missing_left=np.array([split[3] for split in splits], np.bool_),
        gain=np.array([split[4] for split in splits], np.float64),
        leaf_mean=np.array(means),
        leaf_n_classes=np.array([len(leaf) for leaf in classes], np.uint16),
        leaf_class=np.array([label for leaf in classes for label, _ in leaf], np.uint16),
        leaf_class_weight=np.array([weight for leaf in classes for _, weight in leaf], np.uint32),
    )


def assert_same_forest(actual, expected):
    """Every array has the same dtype and the same bits."""
    for name in ("n_features", "n_classes", "n_outputs", "output_classes", "categorical"):
        assert getattr(actual, name) == getattr(expected, name), name
    for name, array in expected.arrays().items():
        np.testing.assert_array_equal(getattr(actual, name), array, err_msg=name, strict=True)
        assert getattr(actual, name).tobytes() == array.tobytes(), name
