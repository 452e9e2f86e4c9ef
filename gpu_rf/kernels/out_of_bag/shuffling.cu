// What trees lose when features are shuffled. The twin of backends/numpy/out_of_bag/shuffling.py.
//
// Each tree's left-out rows are listed in a random order, and the lists lie end to end, from
// `list_starts[tree]`. A row reads a shuffled group from the row some way along its tree's list.
// Its path can only change at the first node that tests the group, so it walks again from there.
//
// variant Code: u8 u16
// variant NodeKey: u32 u64
#include "out_of_bag/held_out.cuh"
#include "primitives/warp.cuh"

constexpr u64 SHUFFLE_STREAM = 4;
// The places at which a row looks for a donor that was not drawn together with it.
constexpr u32 MOST_DONORS = 64;

enum Loss : u32 { MISMATCH, SQUARED_ERROR, NEGATED_PRODUCT, SHARE_ERROR };

// A warp owns 32 slots of one tree's order of all rows, on a Feistel grid of the given shape. With
// null `rows` it writes to the next of `warp_starts` how many it lists. Otherwise it lists them.
KERNEL(1024)
list_rows(HeldOut fit, const u64* __restrict__ in_bag, u32 height, u32 width, u32 round_pairs,
          u32* warp_starts, u32* __restrict__ list_starts, u32* __restrict__ rows) {
  const u32 n_warps = divide_up(fit.n_rows, WARP_SIZE), tree = warp_in_grid() / n_warps;
  if (tree >= fit.n_trees) return;
  const u32 slot = warp_in_grid() % n_warps * WARP_SIZE + lane_index();
  const u64 key = stream(stream(tree_key(fit.seed, fit.first_tree + tree), SHUFFLE_STREAM), 0);
  const u32 row = permute(key, min(slot, fit.n_rows - 1), fit.n_rows, height, width, round_pairs);
  const bool listed = slot < fit.n_rows && !(in_bag[row] >> tree & 1) && is_scored(fit, row);
  const u32 lanes = __ballot_sync(ALL_LANES, listed);
  if (!rows) {
    if (lane_index() == 0) warp_starts[warp_in_grid() + 1] = __popc(lanes);
    return;
  }
  if (listed) rows[warp_starts[warp_in_grid()] + rank_among(lanes)] = row;
  if (slot == fit.n_rows - 1) list_starts[tree + 1] = warp_starts[warp_in_grid() + 1];
}

// A node's link to its parent. All zeros mean a root that tests no group.
struct alignas(8) Link {
  u32 to_parent;  // how far back
  u32 group;      // one more than the group that it is the first on its path to test
};

// A thread owns a node, and writes its children's distance to it.
KERNEL(1024) link_parents(HeldOut fit, u32 n_nodes, Link* links) {
  if (thread_in_grid() >= n_nodes) return;
  const u32 index = u32(thread_in_grid());
  const Node<NodeKey> node = forest_of(fit).nodes[index];
  if (node.is_leaf()) return;
  const u32 distance = u32(node.word >> (fit.feature_bits + 1));
  links[index + distance].to_parent = distance;
  links[index + distance + 1].to_parent = distance + 1;
}

// A thread owns a node, and writes its group if no ancestor tests that.
KERNEL(1024)
mark_first_tests(HeldOut fit, u32 n_nodes, const i32* __restrict__ group_of, Link* links) {
  if (thread_in_grid() >= n_nodes) return;
  const PackedForest<NodeKey> forest = forest_of(fit);
  const Node<NodeKey>* const nodes = forest.nodes;
  const u32 index = u32(thread_in_grid());
  if (nodes[index].is_leaf()) return;
  const i32 group = group_of[forest.feature_of(nodes[index].word)];
  for (u32 above = index; links[above].to_parent;) {
    above -= links[above].to_parent;
    if (group_of[forest.feature_of(nodes[above].word)] == group) return;
  }
  links[index].group = group + 1;
}

// Passed by value. The first six are addresses.
struct Shuffle {
  u64 rows;
  u64 list_starts;
  u64 links;
  u64 group_of;        // i32, per feature
  u64 first_features;  // u32, per group
  u64 row_groups;      // u32, per row: the unit that it is drawn with. 0 if rows are drawn alone.
  u32 n_listed;
  u32 n_groups;
  u32 loss;
};

// A group, and the row that its values are read from.
struct Swap {
  i32 group;
  u32 donor;
};

// One row of one tree's list.
struct ListedRow {
  static constexpr i32 NO_GROUP = -2;
  const HeldOut& fit;
  const Shuffle& shuffle;
  u32 place, row, tree;

  DEVICE ListedRow(const HeldOut& held_out, const Shuffle& plan, u32 own_place)
      : fit(held_out),
        shuffle(plan),
        place(own_place),
        row(at_address<u32>(plan.rows)[place]),
        tree(0) {
    for (u32 span = fit.n_trees; span > 1; span -= span / 2) {
      if (at_address<u32>(shuffle.list_starts)[tree + span / 2] <= place) tree += span / 2;
    }
  }

  DEVICE u32 root() const { return at_address<u32>(fit.roots)[tree]; }

  DEVICE Walker<NodeKey> walk(u32 start, Swap first = {NO_GROUP, 0},
                              Swap second = {NO_GROUP, 0}) const {
    const PackedForest<NodeKey> forest = forest_of(fit);
    Walker<NodeKey> walkers[1] = {forest.start_at(start)};
    const auto load = [&](u32, u32 feature) {
      const i32 group = at_address<i32>(shuffle.group_of)[feature];
      const u32 source = group == first.group    ? first.donor
                         : group == second.group ? second.donor
                                                 : row;
      return load_code(fit, source, feature);
    };
    forest.walk(walkers, load, [&](u32, u32 feature, u32 code, NodeKey payload) {
      return key_of_code(fit, tree, feature, code, payload);
    });
    return walkers[0];
  }

  // The first row from place `at` on that is not of this row's unit, whose values it may share.
  DEVICE u32 donor_from(u32 at, const u32* starts) const {
    const u32* const rows = at_address<u32>(shuffle.rows);
    const u32* const units = at_address<u32>(shuffle.row_groups);
#pragma unroll 1
    for (u32 n = 1; units && n < MOST_DONORS && units[rows[at]] == units[row]; ++n) {
      at = at + 1 < starts[1] ? at + 1 : starts[0];
    }
    return rows[at];
  }

  // Calls `visit(node, swap)` for each first test above `node`, from node `highest` down.
  template <typename Visit>
  DEVICE void visit_tests(u32 node, u32 highest, Visit visit) const {
    const u64 key = stream(tree_key(fit.seed, fit.first_tree + tree), SHUFFLE_STREAM);
    const u32* const starts = at_address<u32>(shuffle.list_starts) + tree;
    const u32 size = starts[1] - starts[0];
    Link link = at_address<Link>(shuffle.links)[node];
    while (true) {
      do {
        if (!link.to_parent || node - link.to_parent < highest) return;
        node -= link.to_parent;
        link = at_address<Link>(shuffle.links)[node];
      } while (!link.group);
      const u32 feature = at_address<u32>(shuffle.first_features)[link.group - 1];
      const u32 ahead = place + 1 + below(stream(key, feature + 1), size - 1);
      const u32 donor = donor_from(ahead < starts[1] ? ahead : ahead - size, starts);
      visit(node, Swap{i32(link.group - 1), donor});
    }
  }

  // Half the squared error of a leaf's class shares, in steps. The sum stays below 2^63.
  DEVICE i64 share_error(Node<NodeKey> leaf, u32 output) const {
    constexpr i64 WHOLE = WHOLE_VOTE;
    constexpr double TO_STEPS = double(1 << (STEP_BITS - 1)) / double(WHOLE * WHOLE);
    const ClassVote* const lists = at_address<ClassVote>(fit.vote_lists);
    const u32 label = u32(row_value(fit, row, output));
    if (fit.n_outputs > 1) {  // A pure output needs no pass over the votes of all the others.
      const ClassVote top = lists[u32(leaf.payload) + output];
      if (top.vote == WHOLE_VOTE) return i64(top.class_index != label) << STEP_BITS;
    }
    const u32* const starts = at_address<u32>(fit.class_starts) + output;
    const u32 first = starts[0], end = starts[1];
    i64 sum = WHOLE * WHOLE;
    cast_votes(leaf, lists, fit.n_classes, fit.n_outputs, SOFT, [&](u32 class_index, u32 vote) {
      if (class_index < first || class_index >= end) return;
      sum += i64(vote) * (i64(vote) - (class_index == label ? 2 * WHOLE : 0));
    });
    return i64(rint(double(sum) * TO_STEPS));
  }

  DEVICE i64 loss(Node<NodeKey> leaf, u32 output) const {
    if (shuffle.loss == SHARE_ERROR) return share_error(leaf, output);
    if (fit.n_classes) {
      const ClassVote* const lists = at_address<ClassVote>(fit.vote_lists);
      const u32 top = output == 0 ? u16(leaf.word) : lists[u32(leaf.payload) + output].class_index;
      if (shuffle.loss == MISMATCH) return top != u32(row_value(fit, row, output));
      return -at_address<i32>(fit.row_values)[u64(row) * fit.n_classes + top];
    }
    const i64 target = row_value(fit, row, output);
    const i64 value = steps(fit, output, leaf_mean(fit, leaf, output));
    return shuffle.loss == SQUARED_ERROR ? (value - target) * (value - target) : -value * target;
  }

  // Adds the rise in loss from the leaf `before` to the leaf `after`, to each output's two limbs.
  DEVICE void add_losses(i64* sums, u64 cell, Walker<NodeKey> before, Walker<NodeKey> after) const {
    if (before.index == after.index) return;
#pragma unroll 1
    for (u32 output = 0; output < fit.n_outputs; ++output) {
      add_limbs(sums + 2 * (cell * fit.n_outputs + output),
                loss(after.node, output) - loss(before.node, output));
    }
  }
};

// A thread owns a listed row. It adds to zeroed `sums`, (copies, trees, groups, outputs, 2).
KERNEL(256) shuffle_groups(HeldOut fit, Shuffle shuffle, i64* sums) {
  if (thread_in_grid() >= shuffle.n_listed) return;
  const ListedRow own(fit, shuffle, u32(thread_in_grid()));
  const u64 cells = (u64(own.place % fit.n_copies) * fit.n_trees + own.tree) * shuffle.n_groups;
  const Walker<NodeKey> plain = own.walk(own.root());
  own.visit_tests(plain.index, 0, [&](u32 test, Swap swap) {
    own.add_losses(sums, cells + swap.group, plain, own.walk(test, swap));
  });
}

// A thread owns a listed row. It adds to zeroed `sums`, (copies, groups, groups, outputs, 2), what
// a later group's shuffle loses with an earlier one shuffled, less what it loses without.
KERNEL(256) shuffle_pairs(HeldOut fit, Shuffle shuffle, i64* sums) {
  if (thread_in_grid() >= shuffle.n_listed) return;
  const ListedRow own(fit, shuffle, u32(thread_in_grid()));
  const Walker<NodeKey> plain = own.walk(own.root());
  own.visit_tests(plain.index, 0, [&](u32 test, Swap first) {
    const u64 cells =
        (u64(own.place % fit.n_copies) * shuffle.n_groups + first.group) * shuffle.n_groups;
    const Walker<NodeKey> moved = own.walk(test, first);
    own.visit_tests(moved.index, test + 1, [&](u32 later, Swap second) {
      own.add_losses(sums, cells + second.group, moved, own.walk(later, first, second));
    });
    own.visit_tests(plain.index, test + 1, [&](u32 later, Swap second) {
      own.add_losses(sums, cells + second.group, own.walk(later, second), plain);
    });
  });
}
