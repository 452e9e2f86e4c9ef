// Predictions from the leaves that rows reach. docs/algorithm.md defines the sums.
//
// In the kernels that walk, a block owns a tile of rows (row_tile.cuh) and writes their results.
// It goes through the forest in rounds, in each of which a thread walks its row down
// TREES_PER_THREAD trees at once. Shared memory holds the kernel's sums, then the tile's keys.
//
// variant NodeKey: u32 u64
// variant ROWS_IN_SHARED: 0 1
// variant CATEGORICAL: 0 1
#include "predicting/leaves.cuh"
#include "predicting/row_tile.cuh"

constexpr u32 TREES_PER_THREAD = 4;

typedef RowTile<NodeKey, ROWS_IN_SHARED, CATEGORICAL> Tile;
typedef Walker<NodeKey> Walkers[TREES_PER_THREAD];

// Passed by value to the kernels that walk.
struct WalkPlan {
  u32 n_trees;
  u32 feature_bits;
  u32 tile_row_bits;
  u32 n_outputs;
  LevelRanks levels;
};

// Walk this thread's row down the trees from `first_tree`, those that exist.
DEVICE void walk_trees(const void* nodes, const u32* __restrict__ roots, const WalkPlan& plan,
                       const Tile& tile, u32 first_tree, Walkers& walkers) {
  const PackedForest<NodeKey> forest = {static_cast<const Node<NodeKey>*>(nodes),
                                        plan.feature_bits};
#pragma unroll
  for (u32 i = 0; i < TREES_PER_THREAD; ++i) {
    const u32 tree = first_tree + i;
    walkers[i] = tree < plan.n_trees ? forest.start_at(roots[tree]) : forest.idle();
  }
  forest.walk(
      walkers, [&](u32, u32 feature) { return tile.fetch(feature); },
      [&](u32 i, u32 feature, u64 fetched, NodeKey payload) {
        return tile.key(min(first_tree + i, plan.n_trees - 1), feature, fetched, payload);
      });
}

// Writes `leaves`, (rows, trees).
KERNEL(256)
find_leaves(const void* __restrict__ nodes, const u32* __restrict__ roots, WalkPlan plan,
            const void* __restrict__ data, Matrix X, u32* infinite_column,
            i64* __restrict__ leaves) {
  DYNAMIC_SHARED(NodeKey, keys);
  const Tile tile(data, X, plan.levels, plan.tile_row_bits, keys);
  tile.load(infinite_column);
  __syncthreads();
  if (!tile.has_row()) return;

  const u32 round_trees = tile.n_groups * TREES_PER_THREAD;
  for (u32 first = tile.group * TREES_PER_THREAD; first < plan.n_trees; first += round_trees) {
    Walkers walkers;
    walk_trees(nodes, roots, plan, tile, first, walkers);
#pragma unroll
    for (u32 i = 0; i < TREES_PER_THREAD; ++i) {
      const u32 tree = first + i;
      if (tree < plan.n_trees) {
        leaves[u64(tile.row) * plan.n_trees + tree] = walkers[i].index - roots[tree];
      }
    }
  }
}

// Writes `means`, (rows,). A round's leaf means meet in shared memory, tree by tree, and the row's
// thread in the first group adds them in that order.
KERNEL(256)
average_leaves(const void* __restrict__ nodes, const u32* __restrict__ roots, WalkPlan plan,
               const void* __restrict__ data, Matrix X, u32* infinite_column,
               const double* __restrict__ leaf_means, double* __restrict__ means) {
  DYNAMIC_SHARED(double, round_means);
  const Tile tile(data, X, plan.levels, plan.tile_row_bits,
                  reinterpret_cast<NodeKey*>(round_means + blockDim.x * TREES_PER_THREAD));
  tile.load(infinite_column);
  const u32 round_trees = tile.n_groups * TREES_PER_THREAD, own = tile.group * TREES_PER_THREAD;
  const bool adds = tile.has_row() && tile.group == 0;

  LeafSum sum = {};
  for (u32 round_first = 0; round_first < plan.n_trees; round_first += round_trees) {
    const u32 n_trees = min(round_trees, plan.n_trees - round_first);
    __syncthreads();
    if (tile.has_row() && own < n_trees) {
      Walkers walkers;
      walk_trees(nodes, roots, plan, tile, round_first + own, walkers);
#pragma unroll
      for (u32 i = 0; i < TREES_PER_THREAD; ++i) {  // An idle walker gives leaf 0, never added.
        round_means[(own + i) * tile.n_rows + tile.place] = leaf_means[walkers[i].node.payload];
      }
    }
    __syncthreads();
    if (!adds) continue;
    if (round_first == 0) sum = empty_sum(round_means[tile.place]);
    for (u32 i = 0; i < n_trees; ++i) add_leaf(sum, round_means[i * tile.n_rows + tile.place]);
  }
  if (adds) means[tile.row] = mean_of(sum, plan.n_trees);
}

// The same for several outputs: `means` is (rows, outputs), as is `sums`, which holds them between
// rounds. A round's leaves meet in shared memory, and the row's thread in each group adds up some
// of the outputs.
KERNEL(256)
average_outputs(const void* __restrict__ nodes, const u32* __restrict__ roots, WalkPlan plan,
                const void* __restrict__ data, Matrix X, u32* infinite_column,
                const double* __restrict__ leaf_means, LeafSum* __restrict__ sums,
                double* __restrict__ means) {
  DYNAMIC_SHARED(u32, round_leaves);
  const Tile tile(data, X, plan.levels, plan.tile_row_bits,
                  reinterpret_cast<NodeKey*>(round_leaves + blockDim.x * TREES_PER_THREAD));
  tile.load(infinite_column);
  const u32 round_trees = tile.n_groups * TREES_PER_THREAD, own = tile.group * TREES_PER_THREAD;

  for (u32 round_first = 0; round_first < plan.n_trees; round_first += round_trees) {
    const u32 n_trees = min(round_trees, plan.n_trees - round_first);
    __syncthreads();
    if (tile.has_row() && own < n_trees) {
      Walkers walkers;
      walk_trees(nodes, roots, plan, tile, round_first + own, walkers);
#pragma unroll
      for (u32 i = 0; i < TREES_PER_THREAD; ++i) {
        round_leaves[(own + i) * tile.n_rows + tile.place] = u32(walkers[i].node.payload);
      }
    }
    __syncthreads();
    if (!tile.has_row()) continue;
    for (u32 output = tile.group; output < plan.n_outputs; output += tile.n_groups) {
      const auto leaf_mean = [&](u32 i) {
        return leaf_means[u64(round_leaves[i * tile.n_rows + tile.place]) * plan.n_outputs +
                          output];
      };
      const u64 cell = u64(tile.row) * plan.n_outputs + output;
      LeafSum sum = round_first ? sums[cell] : empty_sum(leaf_mean(0));
      for (u32 i = 0; i < n_trees; ++i) add_leaf(sum, leaf_mean(i));
      if (round_first + n_trees < plan.n_trees) {
        sums[cell] = sum;
      } else {
        means[cell] = mean_of(sum, plan.n_trees);
      }
    }
  }
}

// Writes `totals`, (rows, classes). They add up in shared memory if `totals_in_shared`, as low and
// high halves, since only 32-bit atomics are native there. Otherwise they add up in place.
KERNEL(256)
count_votes(const void* __restrict__ nodes, const u32* __restrict__ roots, WalkPlan plan,
            const void* __restrict__ data, Matrix X, u32* infinite_column,
            const ClassVote* __restrict__ lists, u32 n_classes, u32 voting, bool totals_in_shared,
            u64* totals) {
  DYNAMIC_SHARED(u32, lows);
  const u32 n_shared = totals_in_shared ? n_classes << plan.tile_row_bits : 0;
  u32* const highs = lows + n_shared;
  const Tile tile(data, X, plan.levels, plan.tile_row_bits,
                  reinterpret_cast<NodeKey*>(highs + n_shared));
  const u32 first_row = tile.row - tile.place;
  const u32 n_totals = min(tile.n_rows, X.n_rows - first_row) * n_classes;
  u64* const tile_totals = totals + u64(first_row) * n_classes;

  tile.load(infinite_column);
  if (totals_in_shared) {
    for (u32 i = threadIdx.x; i < 2 * n_shared; i += blockDim.x) lows[i] = 0;
  } else {
    for (u32 i = threadIdx.x; i < n_totals; i += blockDim.x) tile_totals[i] = 0;
  }
  __syncthreads();

  const auto add = [&](u32 class_index, u32 vote) {
    if (totals_in_shared) {
      const u32 cell = class_index * tile.n_rows + tile.place;
      if (atomicAdd(lows + cell, vote) + vote < vote) atomicAdd(highs + cell, 1u);
    } else {
      atomicAdd(tile_totals + (tile.place * n_classes + class_index), u64(vote));
    }
  };
  const u32 n_trees = tile.has_row() ? plan.n_trees : 0;
  const u32 round_trees = tile.n_groups * TREES_PER_THREAD;
  for (u32 first = tile.group * TREES_PER_THREAD; first < n_trees; first += round_trees) {
    Walkers walkers;
    walk_trees(nodes, roots, plan, tile, first, walkers);
#pragma unroll
    for (u32 i = 0; i < TREES_PER_THREAD; ++i) {
      if (first + i < n_trees)
        cast_votes(walkers[i].node, lists, n_classes, plan.n_outputs, voting, add);
    }
  }

  if (!totals_in_shared) return;
  __syncthreads();
  for (u32 i = threadIdx.x; i < n_totals; i += blockDim.x) {
    const u32 cell = i % n_classes * tile.n_rows + i / n_classes;
    tile_totals[i] = u64(highs[cell]) << 32 | lows[cell];
  }
}

// A thread owns one of the `leaves` that find_leaves wrote. For a regressor it copies the leaf's
// means to `out`, (leaves, outputs). Otherwise it casts its votes into (leaves, classes).
KERNEL(1024)
read_leaves(const void* __restrict__ nodes, const u32* __restrict__ roots, u32 n_trees,
            const i64* __restrict__ leaves, u64 n_leaves, const double* __restrict__ leaf_means,
            const ClassVote* __restrict__ lists, u32 n_classes, u32 n_outputs, void* out) {
  const u64 i = thread_in_grid();
  if (i >= n_leaves) return;
  const auto leaf = static_cast<const Node<NodeKey>*>(nodes)[roots[i % n_trees] + leaves[i]];
  if (leaf_means) {
    double* const means = static_cast<double*>(out) + i * n_outputs;
    for (u32 k = 0; k < n_outputs; ++k) means[k] = leaf_means[u64(leaf.payload) * n_outputs + k];
  } else {
    u64* const totals = static_cast<u64*>(out) + i * n_classes;
    for (u32 k = 0; k < n_classes; ++k) totals[k] = 0;
    cast_votes(leaf, lists, n_classes, n_outputs, SOFT, [&](u32 k, u32 vote) { totals[k] = vote; });
  }
}

// In the next two kernels, 2^lane_bits neighbouring lanes own one output of one row of `totals`.
// They take its classes in turn.
struct OutputLanes {
  u64 cell;  // in (rows, outputs)
  u64 row;
  u32 lane, n_lanes;
  u32 first_class, end_class;  // equal past the last row

  DEVICE OutputLanes(u64 n_rows, const u32* __restrict__ class_starts, u32 n_outputs, u32 lane_bits)
      : cell(thread_in_grid() >> lane_bits),
        row(n_outputs == 1 ? cell : cell / n_outputs),
        lane(threadIdx.x & ((1u << lane_bits) - 1)),
        n_lanes(1u << lane_bits),
        first_class(class_starts[cell - row * n_outputs]),
        end_class(class_starts[cell - row * n_outputs + (row < n_rows)]) {}
};

// Replaces each total by the bits of a float64: its share of its output's sum.
KERNEL(1024)
share_votes(u64* totals, u64 n_rows, const u32* __restrict__ class_starts, u32 n_outputs,
            u32 lane_bits) {
  const OutputLanes lanes(n_rows, class_starts, n_outputs, lane_bits);
  const u64 row_start = lanes.row * class_starts[n_outputs];
  const u64 first = row_start + lanes.first_class, end = row_start + lanes.end_class;
  u64 sum = 0;
  for (u64 i = first + lanes.lane; i < end; i += lanes.n_lanes) sum += totals[i];
  for (u32 distance = lanes.n_lanes / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(ALL_LANES, sum, distance);
  }
  for (u64 i = first + lanes.lane; i < end; i += lanes.n_lanes) {
    totals[i] = u64(__double_as_longlong(double(totals[i]) / double(sum)));
  }
}

// Writes each output's class with the most votes, the first on a tie: as a u16 or, if `labels` is
// given, as a copy of that class's `label_bytes` bytes.
KERNEL(1024)
pick_labels(const u64* __restrict__ totals, u64 n_rows, const u32* __restrict__ class_starts,
            u32 n_outputs, u32 lane_bits, const void* labels, u32 label_bytes, void* picked) {
  const OutputLanes lanes(n_rows, class_starts, n_outputs, lane_bits);
  const u32 n_classes = class_starts[n_outputs];
  u64 most = 0;
  u32 best = n_classes;
  const auto consider = [&](u64 total, u32 class_index) {
    if (total > most || (total == most && class_index < best)) most = total, best = class_index;
  };
  for (u32 i = lanes.first_class + lanes.lane; i < lanes.end_class; i += lanes.n_lanes) {
    consider(totals[lanes.row * n_classes + i], i);
  }
  for (u32 distance = lanes.n_lanes / 2; distance > 0; distance /= 2) {
    const u64 total = __shfl_xor_sync(ALL_LANES, most, distance);
    consider(total, __shfl_xor_sync(ALL_LANES, best, distance));
  }
  if (lanes.row >= n_rows) return;
  if (labels) {
    const u8* label = static_cast<const u8*>(labels) + best * label_bytes;
    u8* target = static_cast<u8*>(picked) + lanes.cell * label_bytes;
    for (u32 i = lanes.lane; i < label_bytes; i += lanes.n_lanes) target[i] = label[i];
  } else if (lanes.lane == 0) {
    static_cast<u16*>(picked)[lanes.cell] = u16(best);
  }
}
