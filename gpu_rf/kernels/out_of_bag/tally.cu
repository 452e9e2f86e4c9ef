// Each row's prediction by the trees that left it out. The twin of
// backends/numpy/out_of_bag/tally.py.
//
// In the kernels that add trees, a thread owns a row and its part of every array but `terms`. It
// takes the trees that left the row out in order, and adds how each changes the row's share of the
// score to zeroed `terms`, (copies, trees, terms). core/held_out.py lists those.
//
// variant Code: u8 u16
// variant NodeKey: u32 u64
#include "out_of_bag/held_out.cuh"

constexpr u32 TREES_PER_THREAD = 4;
constexpr u32 TERMS_PER_OUTPUT = 5;  // of a regression

// Calls `visit(tree, leaf)` for each tree that left the row out. `in_bag` has a bit for each of
// the others, on which no walker idles.
template <typename Visit>
DEVICE void visit_leaves(const HeldOut& fit, u32 row, u64 in_bag, Visit visit) {
  const PackedForest<NodeKey> forest = forest_of(fit);
  u64 waiting = ~in_bag & (~u64(0) >> (64 - fit.n_trees));
  while (waiting) {
    const u32 n_walkers = __popcll(waiting);
    Walker<NodeKey> walkers[TREES_PER_THREAD];
    u32 trees[TREES_PER_THREAD];
#pragma unroll
    for (u32 i = 0; i < TREES_PER_THREAD; ++i) {
      trees[i] = waiting ? __ffsll(waiting) - 1 : 0;
      walkers[i] = waiting ? forest.start_at(at_address<u32>(fit.roots)[trees[i]]) : forest.idle();
      waiting &= waiting - 1;
    }
    forest.walk(
        walkers, [&](u32, u32 feature) { return load_code(fit, row, feature); },
        [&](u32 i, u32 feature, u32 code, NodeKey payload) {
          return key_of_code(fit, trees[i], feature, code, payload);
        });
#pragma unroll
    for (u32 i = 0; i < TREES_PER_THREAD; ++i) {
      if (i < n_walkers) visit(trees[i], walkers[i].node);
    }
  }
}

// Adds votes to `totals`, (rows, classes). `tops`, (rows, outputs), has each output's top class,
// counted from its first. Totals only grow, so only a class that gains can take the lead.
KERNEL(256)
add_votes(HeldOut fit, const u64* __restrict__ in_bag, u32 voting,
          const u16* __restrict__ output_of_class, u32* __restrict__ n_votes,
          u64* __restrict__ totals, u16* __restrict__ tops, i64* terms) {
  if (thread_in_grid() >= fit.n_rows) return;
  const u32 row = u32(thread_in_grid());
  const u32* const class_starts = at_address<u32>(fit.class_starts);
  totals += u64(row) * fit.n_classes, tops += u64(row) * fit.n_outputs;
  terms += u64(row % fit.n_copies) * fit.n_trees * 2;

  const auto all_right = [&] {
    bool right = true;
#pragma unroll 1
    for (u32 k = 0; k < fit.n_outputs; ++k)
      right &= class_starts[k] + tops[k] == u32(row_value(fit, row, k));
    return right;
  };
  const bool scored = is_scored(fit, row);
  u32 count = n_votes[row];
  bool was_right = count && all_right();
  visit_leaves(fit, row, in_bag[row], [&](u32 tree, Node<NodeKey> leaf) {
    bool changed = ++count == 1;
    const auto add = [&](u32 class_index, u32 vote) {
      const u32 output = output_of_class[class_index], top = class_starts[output] + tops[output];
      const u64 total = totals[class_index] += vote;
      if (class_index != top && total + (class_index < top) > totals[top]) {
        tops[output] = u16(class_index - class_starts[output]);
        changed = true;
      }
    };
    cast_votes(leaf, at_address<ClassVote>(fit.vote_lists), fit.n_classes, fit.n_outputs, voting,
               add);
    if (!changed || !scored) return;
    const bool is_right = all_right();
    add_to(terms + 2 * tree, count == 1);
    add_to(terms + 2 * tree + 1, i32(is_right) - i32(was_right));
    was_right = is_right;
  });
  n_votes[row] = count;
}

// A row's running mean of one output.
struct RunningMean {
  LeafSum sum;
  i64 error;  // in steps
};

// Adds leaf means to `means`, (rows, outputs).
KERNEL(256)
add_means(HeldOut fit, const u64* __restrict__ in_bag, u32* __restrict__ n_votes,
          RunningMean* __restrict__ means, i64* terms) {
  if (thread_in_grid() >= fit.n_rows) return;
  const u32 row = u32(thread_in_grid()), n_terms = 1 + TERMS_PER_OUTPUT * fit.n_outputs;
  means += u64(row) * fit.n_outputs;
  terms += u64(row % fit.n_copies) * fit.n_trees * n_terms;

  const bool scored = is_scored(fit, row);
  u32 count = n_votes[row];
  visit_leaves(fit, row, in_bag[row], [&](u32 tree, Node<NodeKey> leaf) {
    i64* const tree_terms = terms + u64(tree) * n_terms;
    add_to(tree_terms, ++count == 1 && scored);
#pragma unroll 1
    for (u32 output = 0; output < fit.n_outputs; ++output) {
      const RunningMean old = means[output];
      const double value = leaf_mean(fit, leaf, output);
      LeafSum sum = count == 1 ? empty_sum(value) : old.sum;
      add_leaf(sum, value);
      const i64 target = row_value(fit, row, output);
      const i64 error = steps(fit, output, mean_of(sum, count)) - target;
      means[output] = {sum, error};
      if (!scored) continue;
      i64* const own = tree_terms + 1 + TERMS_PER_OUTPUT * output;
      if (count == 1) add_to(own, target), add_limbs(own + 1, target * target);
      add_limbs(own + 3, error * error - old.error * old.error);
    }
  });
  n_votes[row] = count;
}

// In the next two kernels a thread owns one output of one row. With no votes, it writes NaN.
KERNEL(1024)
read_votes(const u64* __restrict__ totals, u32 n_rows, const u32* __restrict__ class_starts,
           u32 n_outputs, double* __restrict__ shares) {
  const u64 row = thread_in_grid() / n_outputs, output = thread_in_grid() % n_outputs;
  if (row >= n_rows) return;
  const u64 row_start = row * class_starts[n_outputs];
  const u64 first = row_start + class_starts[output], end = row_start + class_starts[output + 1];
  u64 sum = 0;
  for (u64 i = first; i < end; ++i) sum += totals[i];
  for (u64 i = first; i < end; ++i) shares[i] = double(totals[i]) / double(sum);
}

KERNEL(1024)
read_means(const RunningMean* __restrict__ means, const u32* __restrict__ n_votes, u32 n_rows,
           u32 n_outputs, double* __restrict__ predictions) {
  const u64 i = thread_in_grid();
  if (i / n_outputs >= n_rows) return;
  const u32 count = n_votes[i / n_outputs];
  predictions[i] = count ? mean_of(means[i].sum, count) : means[i].sum.total / count;
}

// A thread owns one output of one row. If that is scored and has votes, it adds half the squared
// error of its shares, in steps, to one of the zeroed `sums`. `scored` is null if every row is.
KERNEL(1024)
sum_share_errors(const u64* __restrict__ totals, u32 n_rows, const u32* __restrict__ class_starts,
                 u32 n_outputs, const i32* __restrict__ labels, const bool* __restrict__ scored,
                 u32 n_sums, i64* sums) {
  const u64 row = thread_in_grid() / n_outputs, output = thread_in_grid() % n_outputs;
  if (row >= n_rows || (scored && !scored[row])) return;
  totals += row * class_starts[n_outputs];
  const u32 first = class_starts[output], end = class_starts[output + 1];
  const u32 label = u32(labels[thread_in_grid()]);
  u64 sum = 0;
  for (u32 i = first; i < end; ++i) sum += totals[i];
  if (!sum) return;
  i64 error = 0;
  for (u32 i = first; i < end; ++i) {
    if (!totals[i] && i != label) continue;  // With many classes, this spares most divisions.
    const double miss = double(totals[i]) / double(sum) - double(i == label);
    error += i64(rint(miss * miss * double(1 << (STEP_BITS - 1))));
  }
  add_to(sums + thread_in_grid() % n_sums, error);
}
