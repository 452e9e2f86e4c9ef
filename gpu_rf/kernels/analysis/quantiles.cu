// Quantiles of the targets that share a row's leaves. The twin of
// backends/numpy/analysis/quantiles.py.
//
// A warp owns one quantile of one output of one row, and writes its value. It bisects the ranks:
// its lanes take the trees in turn, and each counts its leaves' weight up to the middle rank. So
// the work grows with the logarithm of a leaf's size, and no list of targets is ever made.
#include "analysis/leaf_index.cuh"
#include "primitives/warp.cuh"

// For this many of its trees, a lane narrows a window in registers as the ranks close in.
constexpr u32 KEPT_TREES = 4;

// The members of a leaf, from `low` up to `high`, that may still be the quantile.
struct Window {
  const u32* members;
  const u32* running;  // of their weights, or null if each has the weight 1
  u32 low, high;
  u64 unit;  // the share of a weight of 1

  DEVICE u32 weight_before(u32 cut) const {
    return running && cut > low ? running[cut] - running[low] : cut - low;
  }
};

// Finds each window's first member above `rank`, with the loads in flight together. Returns the
// share of the members before those cuts.
template <u32 N>
DEVICE u64 cut_windows(const Window (&windows)[N], u32 rank, u32 (&cuts)[N]) {
  u32 ends[N], unsettled = 0;
#pragma unroll
  for (u32 i = 0; i < N; ++i) {
    cuts[i] = windows[i].low, ends[i] = windows[i].high;
    unsettled |= ends[i] - cuts[i];
  }
  while (unsettled) {
    u32 probed[N];
#pragma unroll
    for (u32 i = 0; i < N; ++i) {
      probed[i] = cuts[i] < ends[i] ? windows[i].members[(cuts[i] + ends[i]) / 2] : ~0u;
    }
    unsettled = 0;
#pragma unroll
    for (u32 i = 0; i < N; ++i) {
      const u32 middle = (cuts[i] + ends[i]) / 2;
      const bool is_before = probed[i] <= rank;
      cuts[i] = is_before ? middle + 1 : cuts[i], ends[i] = is_before ? ends[i] : middle;
      unsettled |= ends[i] - cuts[i];
    }
  }
  u64 share = 0;
#pragma unroll
  for (u32 i = 0; i < N; ++i) share += windows[i].unit * windows[i].weight_before(cuts[i]);
  return share;
}

// Writes `found`, (rows, outputs, quantiles). With `in_bag`, (trees / 64, training rows), the rows
// are the training rows from `first_row`: each skips the trees that drew it. With
// `members_of_rows`, it skips its own target too.
KERNEL(256)
find_quantiles(const void* __restrict__ leaves, const i64* __restrict__ roots, IndexShape shape,
               const u64* __restrict__ starts, const u32* __restrict__ members,
               const u32* __restrict__ running, const double* __restrict__ values, u64 tree_share,
               const double* __restrict__ quantiles, u32 n_quantiles,
               const u64* __restrict__ in_bag, const u32* __restrict__ members_of_rows,
               const u32* __restrict__ weights, u64 first_row, u64 n_training_rows,
               double* __restrict__ found) {
  const u64 task = thread_in_grid() / WARP_SIZE, row = task / n_quantiles / shape.n_outputs;
  if (row >= shape.n_rows) return;
  const u64 output = task / n_quantiles % shape.n_outputs, own_row = first_row + row;
  members += output * shape.n_trees * shape.n_members;
  if (running) running += output * shape.n_trees * (u64(shape.n_members) + 1);
  const u32 own_rank = members_of_rows ? members_of_rows[output * n_training_rows + own_row] : ~0u;
  const u32 own_weight = !members_of_rows ? 0 : weights ? weights[own_row] : 1;

  const auto open = [&](u32 tree) -> Window {
    if (tree >= shape.n_trees) return {};
    if (in_bag && in_bag[tree / 64 * n_training_rows + own_row] >> tree % 64 & 1) return {};
    const u64 node = node_reached(leaves, roots, shape, row, tree), start = starts[node];
    Window window = {members + start, running ? running + start + tree : nullptr, 0,
                     u32(starts[node + 1] - start), 0};
    const u32 weight = window.weight_before(window.high) - own_weight;
    window.unit = weight ? tree_share / weight : 0;
    return window;
  };

  // Sums that hold the row's own share may wrap around. They are right once it is taken off.
  u64 total = 0, units = 0, whole = 0;
  const auto count = [&](const Window& window) {
    total += window.unit * window.weight_before(window.high), units += window.unit;
    whole += window.unit ? tree_share : 0;
  };
  const u32 first_later = KEPT_TREES * WARP_SIZE + lane_index();
  Window kept[KEPT_TREES];
#pragma unroll
  for (u32 i = 0; i < KEPT_TREES; ++i) count(kept[i] = open(i * WARP_SIZE + lane_index()));
#pragma unroll 1
  for (u32 tree = first_later; tree < shape.n_trees; tree += WARP_SIZE) count(open(tree));
  const u64 own_share = warp_sum(units) * own_weight;
  total = warp_sum(total) - own_share, whole = warp_sum(whole);
  // What rounding took from the units comes off the goal too, so that an exact tie reaches it.
  const u64 wanted = u64(ceil(double(whole) * quantiles[task % n_quantiles])), lost = whole - total;
  const u64 needed = min(max(wanted, lost + 1) - lost, total);

  u64 settled = 0;  // the share of the members before this lane's windows
  u32 low = 0, high = shape.n_members - 1;
  while (low < high) {
    const u32 middle = (low + high) / 2;
    u32 cuts[KEPT_TREES];
    const u64 before_cuts = settled + cut_windows(kept, middle, cuts);
    u64 share = before_cuts;
#pragma unroll 1
    for (u32 tree = first_later; tree < shape.n_trees; tree += WARP_SIZE) {
      const Window later[1] = {open(tree)};
      u32 cut[1];
      share += cut_windows(later, middle, cut);
    }
    const bool is_short = warp_sum(share) - (own_rank <= middle ? own_share : 0) < needed;
    low = is_short ? middle + 1 : low, high = is_short ? high : middle;
    settled = is_short ? before_cuts : settled;
#pragma unroll
    for (u32 i = 0; i < KEPT_TREES; ++i) {
      kept[i].low = is_short ? cuts[i] : kept[i].low;
      kept[i].high = is_short ? kept[i].high : cuts[i];
    }
  }
  if (lane_index() > 0) return;
  found[task] =
      total ? values[output * shape.n_members + low] : __longlong_as_double(0x7FF8ll << 48);
}
