// Path-dependent TreeSHAP, as an integral over the chance t that each feature is known.
// docs/shap.md has the formulas, and core/shapley.py makes the tables.
//
// variant NodeKey: u32 u64
// variant CATEGORICAL: 0 1
#include "predicting/row_tile.cuh"
#include "predicting/traversal.cuh"

// The points of the integral that a thread carries through a tree at once.
constexpr u32 POINTS = 4;
constexpr u32 FRAME_WORDS = 2 * POINTS + 1;  // See `Frames`.
constexpr u32 NONE = 0xffffffffu;
// A row's way at a split is 0 for left or 1 for right, or this if an earlier split on the same
// feature sent it elsewhere.
constexpr u32 CUT_OFF = 2;

// A tile is a warp's rows. Its keys lie in global memory, as they would in shared.
constexpr u32 TILE_ROW_BITS = 5;
typedef RowTile<NodeKey, true, CATEGORICAL> Tile;

// A link is twice a number, plus 1 for the right side. Leaves are numbered from left to right.
struct alignas(16) ShapSplit {
  double right_share;
  double inverse_cover;
  u32 left;  // a split, or NONE for a leaf
  u32 right;
  u32 middle_leaf;  // the first under the right child
  u32 end_leaf;
  u32 parent;   // a link to that split, or NONE
  u32 earlier;  // a link to the frame of the nearest ancestor with this feature, or NONE
  u32 frame;    // its height less 2, which no other split on a path through it has
  u32 node;
};

// The leaves of one tree that have a value in one channel: a class, or an output of a regression.
struct LeafList {
  u32 first_entry;
  u32 end_entry;
  u32 tree;
  u32 root;
  u32 channel;
};

struct ShapShape {
  u32 n_lists;
  u32 n_groups;  // of points
  u32 n_channels;
  u32 feature_bits;
  u32 n_frames;
  u32 n_shared_frames;
  LevelRanks levels;
};

// A block owns a tile of rows, and writes their zeroed `keys`, (tiles, features, 32).
KERNEL(1024)
stage_rows(const void* __restrict__ data, Matrix X, ShapShape shape, u32* infinite_column,
           NodeKey* keys) {
  NodeKey* const own = keys + u64(blockIdx.x) * X.n_columns * WARP_SIZE;
  Tile(data, X, shape.levels, TILE_ROW_BITS, own).load(infinite_column);
}

// A thread's stack. For each split above it, a frame holds the chance of reaching that, the left
// child's value, and the row's way. Most splits are low, and their frames are in shared memory.
struct Frames {
  static constexpr u32 REACH = 0, LEFT = POINTS, WAY = 2 * POINTS;
  double* in_shared;
  double* in_global;
  u32 n_shared;

  DEVICE double& word(u32 frame, u32 index) const {
    return ((frame < n_shared ? in_shared : in_global) +
            frame * FRAME_WORDS * WARP_SIZE)[index * WARP_SIZE];
  }
  DEVICE u32& way(u32 frame) const { return reinterpret_cast<u32&>(word(frame, WAY)); }
  DEVICE void store(u32 frame, u32 first, const double (&values)[POINTS]) const {
#pragma unroll
    for (u32 i = 0; i < POINTS; ++i) word(frame, first + i) = values[i];
  }
  DEVICE void load(u32 frame, u32 first, double (&values)[POINTS]) const {
#pragma unroll
    for (u32 i = 0; i < POINTS; ++i) values[i] = word(frame, first + i);
  }
};

// Hands out a list's values as the walk comes to their leaves.
struct LeafCursor {
  const u32* __restrict__ leaves;
  const double* __restrict__ values;
  u32 entry, end, next_leaf;

  DEVICE void take(double (&value)[POINTS]) {
#pragma unroll
    for (u32 i = 0; i < POINTS; ++i) value[i] = values[entry];
    next_leaf = ++entry < end ? leaves[entry] : NONE;
  }
};

// Walks depth first through the splits above the cursor's leaves. `goes_right(node)` routes the
// row, and `add(node, term)` takes what a split gives its feature. No branch depends on the row,
// and all 32 lanes must call it together. A lane has the `odds` of point `lane % POINTS`.
template <typename GoesRight, typename Add>
DEVICE void explain_tree(const ShapSplit* __restrict__ splits, u32 at, LeafCursor cursor,
                         double odds, const double (&weights)[POINTS], const Frames& frames,
                         GoesRight goes_right, Add add) {
  enum : u32 { FROM_LEFT, FROM_RIGHT, FROM_ABOVE } came = FROM_ABOVE;
  // On the way down, the chance of reaching `at`. On the way up, the child's expected value.
  double carried[POINTS];
#pragma unroll
  for (u32 i = 0; i < POINTS; ++i) carried[i] = 1;

  while (true) {
    const ShapSplit split = splits[at];
    double reach[POINTS], left[POINTS], right[POINTS];
    u32 way;
    if (came == FROM_ABOVE) {
      way = goes_right(split.node);
      if (split.earlier != NONE && frames.way(split.earlier / 2) != split.earlier % 2)
        way = CUT_OFF;
#pragma unroll
      for (u32 i = 0; i < POINTS; ++i) reach[i] = carried[i], left[i] = right[i] = 0;
    } else {
      way = frames.way(split.frame);
      frames.load(split.frame, Frames::REACH, reach);
#pragma unroll
      for (u32 i = 0; i < POINTS; ++i) {
        left[i] = carried[i];
        right[i] = came == FROM_RIGHT ? carried[i] : 0;
      }
      if (came == FROM_RIGHT) frames.load(split.frame, Frames::LEFT, left);
    }

    const double sure = way == CUT_OFF ? split.right_share : way ? 1.0 : 0.0;
    const double pull = split.right_share - sure;
    // This is the same in every row, so the lanes share out its divisions.
    const double own_unknown = 1 / (1 + odds * split.inverse_cover);
    double unknown[POINTS], right_chance[POINTS];
#pragma unroll
    for (u32 i = 0; i < POINTS; ++i) {
      unknown[i] = __shfl_sync(ALL_LANES, own_unknown, i);
      right_chance[i] = pull * unknown[i] + sure;
    }

    if (cursor.next_leaf < split.middle_leaf && split.left == NONE) cursor.take(left);
    const bool to_left = cursor.next_leaf < split.middle_leaf;
    if (!to_left && cursor.next_leaf < split.end_leaf && split.right == NONE) cursor.take(right);
    if (cursor.next_leaf < split.end_leaf) {
      if (came == FROM_ABOVE) {
        frames.way(split.frame) = way;
        frames.store(split.frame, Frames::REACH, reach);
      }
      if (!to_left) frames.store(split.frame, Frames::LEFT, left);
#pragma unroll
      for (u32 i = 0; i < POINTS; ++i) {
        const double reach_right = reach[i] * right_chance[i];
        carried[i] = to_left ? reach[i] - reach_right : reach_right;
      }
      at = to_left ? split.left : split.right, came = FROM_ABOVE;
      continue;
    }

    double sum = 0;
#pragma unroll
    for (u32 i = 0; i < POINTS; ++i) {
      const double rise = right[i] - left[i];
      sum += reach[i] * (weights[i] * unknown[i] * unknown[i]) * rise;
      carried[i] = left[i] + right_chance[i] * rise;
    }
    add(split.node, sum * (pull * -split.inverse_cover));
    if (split.parent == NONE) return;
    at = split.parent / 2, came = split.parent % 2 ? FROM_RIGHT : FROM_LEFT;
  }
}

// A warp takes tasks from `next_task` until there are none: a tile of rows, a group of points and
// a list. A thread owns a row, and adds to `totals`, (features, channels, rows). `stacks` has
// `n_frames` frames for each thread of the grid.
KERNEL(128)
explain_trees(const void* __restrict__ packed_nodes, const ShapSplit* __restrict__ splits,
              const LeafList* __restrict__ lists, const u32* __restrict__ entry_leaves,
              const double* __restrict__ entry_values, const double* __restrict__ all_odds,
              const double* __restrict__ all_weights, ShapShape shape, const void* data, Matrix X,
              NodeKey* __restrict__ keys, u64* next_task, double* stacks, u64* totals) {
  DYNAMIC_SHARED(double, low_frames);
  constexpr u32 FRAME = FRAME_WORDS * WARP_SIZE;
  const Frames frames = {
      low_frames + warp_in_block() * shape.n_shared_frames * FRAME + lane_index(),
      stacks + u64(warp_in_grid()) * shape.n_frames * FRAME + lane_index(), shape.n_shared_frames};
  const PackedForest<NodeKey> forest = {static_cast<const Node<NodeKey>*>(packed_nodes),
                                        shape.feature_bits};
  const u32 n_tiles = divide_up(X.n_rows, WARP_SIZE);

  while (true) {
    // Neighbouring tasks share a tree, which then stays in cache.
    const u64 task = __shfl_sync(ALL_LANES, lane_index() ? 0 : atomicAdd(next_task, u64(1)), 0);
    const u64 walk = task / n_tiles, list_index = walk / shape.n_groups;
    if (list_index >= shape.n_lists) return;
    const u32 first_row = u32(task - walk * n_tiles) * WARP_SIZE, row = first_row + lane_index();
    const bool has_row = row < X.n_rows;  // A lane with none walks on keys of 0.

    const u32 group = u32(walk - list_index * shape.n_groups);
    const double odds = all_odds[group * POINTS + lane_index() % POINTS];
    double weights[POINTS];
#pragma unroll
    for (u32 i = 0; i < POINTS; ++i) weights[i] = all_weights[group * POINTS + i];
    const LeafList list = lists[list_index];
    const Tile tile(data, X, shape.levels, TILE_ROW_BITS, keys + u64(first_row) * X.n_columns);
    u64* const row_totals = totals + u64(list.channel) * X.n_rows + row;
    const u64 feature_stride = u64(shape.n_channels) * X.n_rows;
    explain_tree(
        splits, list.root,
        {entry_leaves, entry_values, list.first_entry, list.end_entry,
         entry_leaves[list.first_entry]},
        odds, weights, frames,
        [&](u32 index) {
          const Node<NodeKey> node = forest.nodes[index];
          const u32 feature = forest.feature_of(node.word);
          return forest.goes_right(node,
                                   tile.key(list.tree, feature, tile.fetch(feature), node.payload));
        },
        [&](u32 index, double term) {
          const u32 feature = forest.feature_of(forest.nodes[index].word);
          if (has_row) atomicAdd(row_totals + feature * feature_stride, u64(__double2ll_rn(term)));
        });
  }
}

// In the next two kernels, a thread owns one feature of one row, and reads its totals.
struct FeatureTotals {
  u64 feature;
  u32 row, n_rows;
  const u64* __restrict__ first;

  DEVICE FeatureTotals(const u64* totals, u32 rows, u32 n_channels)
      : feature(thread_in_grid() / rows),
        row(u32(thread_in_grid() - feature * rows)),
        n_rows(rows),
        first(totals + feature * n_channels * rows + row) {}

  DEVICE i64 of(u32 channel) const { return i64(first[u64(channel) * n_rows]); }

  DEVICE i64 sum(u32 channel, u32 end) const {
    i64 total = 0;
    for (; channel < end; ++channel) total += of(channel);
    return total;
  }
};

// Adds to `extra_votes`, (outputs, rows): the votes that a row gets, less those expected.
KERNEL(1024)
count_extra_votes(const u64* __restrict__ totals, u32 n_rows, u32 n_features,
                  const u32* __restrict__ class_starts, u32 n_outputs, u64* extra_votes) {
  const FeatureTotals own(totals, n_rows, class_starts[n_outputs]);
  if (own.feature >= n_features) return;
  for (u32 output = 0; output < n_outputs; ++output) {
    const i64 all_classes = own.sum(class_starts[output], class_starts[output + 1]);
    atomicAdd(extra_votes + u64(output) * n_rows + own.row, u64(all_classes));
  }
}

// As `ShapColumns` in core/shapley.py.
struct ShapColumn {
  u64 channel;
  double divisor;
  double unit;
  double base_value;
};

// Writes `values`, (rows, features, columns). With `extra_votes`, they are shares of the vote.
KERNEL(1024)
write_values(const u64* __restrict__ totals, u32 n_rows, u32 n_features, u32 n_channels,
             const ShapColumn* __restrict__ columns, u32 n_columns,
             const u32* __restrict__ class_starts, u32 n_outputs,
             const u64* __restrict__ extra_votes, double* __restrict__ values) {
  const FeatureTotals own(totals, n_rows, n_channels);
  if (own.feature >= n_features) return;
  double* const out = values + (u64(own.row) * n_features + own.feature) * n_columns;
  if (!extra_votes) {
    for (u32 i = 0; i < n_columns; ++i) {
      const double total = double(own.of(u32(columns[i].channel)));
      out[i] = total / columns[i].divisor * columns[i].unit + 0.0;  // Never -0.
    }
    return;
  }
  for (u32 output = 0; output < n_outputs; ++output) {
    const u32 start = class_starts[output], end = class_starts[output + 1];
    const double all_classes = double(own.sum(start, end));
    const double all_votes =
        columns[start].divisor + double(i64(extra_votes[u64(output) * n_rows + own.row]));
    for (u32 i = start; i < end; ++i) {
      out[i] = (double(own.of(i)) - columns[i].base_value * all_classes) / all_votes;
    }
  }
}
