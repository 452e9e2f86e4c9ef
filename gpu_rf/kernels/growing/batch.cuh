// The state of a batch of growing trees.
//
// The bags of all its trees lie end to end in one array of entries, each sorted by target. A node
// owns a span of it, and a stable partition moves the span to a second array for the next depth:
//
//   depth d      [ a0 b0 c0 d1 e1 ][ f0 g1 ]      letters are rows, digits are labels
//   depth d + 1  [ a0 c0 ][ b0 d1 e1 ] . . .      the leaf's span is never written again
//
// So a node's classes are runs, and its least and greatest targets are its first and last.
//
// The nodes at one depth are the frontier. A kernel shares out a node's rows in chunks, a warp to
// each, or in the larger slabs, a block to each. A slot is a place among the features that a node
// tries.
#pragma once
#include "primitives/streams.cuh"
#include "primitives/warp.cuh"

// GrowthRules, the shape of the data, and the size limits from LaunchShapes.
struct Rules {
  u64 seed;
  double min_gain_per_weight;
  double min_weight_fraction;
  // Addresses of tables, each 0 unless its option is in use.
  u64 categories;         // a Category per feature
  u64 ranks;              // u16, (trees, n_ranks)
  u64 entry_ranks;        // Code, (columns of ranks, n_entries): see categories.cu
  u64 trends;             // i8 per feature: its monotonic constraint
  u64 code_values;        // double per code: its representative, for random thresholds
  u64 code_value_starts;  // u64 per feature
  u64 first_classes;      // u32 per output and one more, if there are classes and several outputs
  u32 n_ranks;
  u32 n_entries;
  u32 n_categorical;
  u32 most_set_levels;
  u32 n_outputs;
  u32 n_rows;
  u32 n_features;
  u32 row_stride;
  u32 label_bits;
  u32 bootstrap;
  u32 criterion;
  u32 max_features;
  u32 max_depth;
  u32 min_rows_to_split;
  u32 min_samples_leaf;
  u32 grid_height;
  u32 grid_width;
  u32 round_pairs;
  u32 tiny_rows;
  u32 small_rows;
  u32 medium_rows;
  u32 measured_rows;
  u32 chunk_rows;
  u32 slab_rows;
};

// A row of a bag. A plain word, so that it moves in one instruction:
// the row in the low half, and the weight above the label in the high half.
typedef u64 Entry;

// The part of a node that lasts until the trees are collected.
struct Node {
  double gain;
  u32 start;
  u32 n_rows;
  u32 weight;
  i32 feature;
  u16 left_code;
  u16 right_code;
  u16 tree;
  u8 missing_left;
  u8 odd_depth;
};

// The part of a node that is needed only while it is in the frontier.
struct Search {
  u64 key;
  u64 best;     // its best candidate so far, packed
  u32 n_tried;  // features
  u32 first_chunk;
  u32 first_slab;
  u32 queue_position;
  u32 parent;
  u32 left_weight;
  u32 left_code;
  u32 right_code;
  u32 has_missing;
  u32 root_weight;
  u32 min_leaf_weight;
  i32 step_exponent;
};

// The codes that one feature can have in a large node, by its ancestors' splits.
struct Bounds {
  u16 low;
  u16 high;
};

constexpr i32 LEAF = -1;
constexpr u32 NO_SLOT = 0xffffffffu;
constexpr u32 NO_LABEL = 0xffffffffu;

DEVICE u32 row_of(Entry entry) { return u32(entry); }
DEVICE u32 weight_of(Entry entry, const Rules& rules) {
  return u32(entry >> 32) >> rules.label_bits;
}
DEVICE u32 label_of(Entry entry, const Rules& rules) {
  return u32(entry >> 32) & ((1u << rules.label_bits) - 1);
}

struct Span {
  u32 begin;
  u32 end;
};

DEVICE Span rows_of(const Node& node) { return {node.start, node.start + node.n_rows}; }

// The `index`-th part of `span`, in parts of `size`. It is empty past the end.
DEVICE Span part_of(Span span, u32 index, u32 size) {
  const u32 begin = span.begin + min(index * size, span.end - span.begin);
  return {begin, min(begin + size, span.end)};
}

// `tried` is choose_features' list: (chunks, max_features), with a node's at its first chunk.
DEVICE u64 first_tried(const Search& search, const Rules& rules) {
  return u64(search.first_chunk) * rules.max_features;
}

DEVICE u32 feature_at(u32 slot, const u32* __restrict__ tried, const Search& search,
                      const Rules& rules) {
  return tried[first_tried(search, rules) + slot];
}

DEVICE Span slots_of(const Search& search) { return {0, search.n_tried}; }

// Where the class at `rows.begin` ends within `rows`. The whole warp probes together.
DEVICE u32 class_end(const Entry* __restrict__ entries, Span rows, const Rules& rules) {
  const u32 label = label_of(entries[rows.begin], rules);
  if (label_of(entries[rows.end - 1], rules) == label) return rows.end;
  u32 inside = rows.begin;
  u32 outside = rows.end - 1;
  while (outside - inside > 1) {
    const u32 step = divide_up(outside - inside, WARP_SIZE);
    const u32 probe = min(inside + (lane_index() + 1) * step, outside);
    const u32 n_inside = __popc(__ballot_sync(ALL_LANES, label_of(entries[probe], rules) == label));
    inside += n_inside * step;
    outside = min(inside + step, outside);
  }
  return outside;
}

// The least label_at(position) in `rows` that is above `label`, or NO_LABEL. For the whole warp.
template <typename LabelAt>
DEVICE u32 label_above(u32 label, Span rows, LabelAt label_at) {
  u32 least = NO_LABEL;
  for (u32 position = rows.begin + lane_index(); position < rows.end; position += WARP_SIZE) {
    const u32 other = label_at(position);
    if (other > label) least = min(least, other);
  }
  return warp_min(least);
}

constexpr u32 LOADS_IN_FLIGHT = 4;

// Calls visit(position, load(position)) for every `step`-th position of `rows`, with several loads
// in flight. Whole groups go unguarded, or the compiler would sink each load into its own visit.
template <typename Load, typename Visit>
DEVICE void for_each_loaded(Span rows, u32 step, Load load, Visit visit) {
  u32 first = rows.begin;
  decltype(load(first)) loaded[LOADS_IN_FLIGHT];
#pragma unroll 1
  for (; first + (LOADS_IN_FLIGHT - 1) * step < rows.end; first += LOADS_IN_FLIGHT * step) {
#pragma unroll
    for (u32 i = 0; i < LOADS_IN_FLIGHT; ++i) loaded[i] = load(first + i * step);
#pragma unroll
    for (u32 i = 0; i < LOADS_IN_FLIGHT; ++i) visit(first + i * step, loaded[i]);
  }
  if (first >= rows.end) return;
#pragma unroll
  for (u32 i = 0; i + 1 < LOADS_IN_FLIGHT; ++i)
    loaded[i] = load(min(first + i * step, rows.end - 1));
#pragma unroll
  for (u32 i = 0; i + 1 < LOADS_IN_FLIGHT; ++i) {
    if (i == 0 || first + i * step < rows.end) visit(first + i * step, loaded[i]);
  }
}

// Calls visit(position, entry, read(position, the entry's row)).
template <typename Visit, typename Read>
DEVICE void gather_at(const Entry* __restrict__ entries, Span rows, u32 step, Visit visit,
                      Read read) {
  struct Gathered {
    Entry entry;
    decltype(read(0, 0)) value;
  };
  const auto load = [&](u32 position) {
    const Entry entry = entries[position];
    return Gathered{entry, read(position, row_of(entry))};
  };
  for_each_loaded(rows, step, load,
                  [&](u32 position, Gathered row) { visit(position, row.entry, row.value); });
}

// Calls visit(position, entry, value), where `value` is the entry's row's element of `column`.
template <typename T, typename Visit>
DEVICE void gather(const Entry* __restrict__ entries, Span rows, u32 step,
                   const T* __restrict__ column, u32 row_stride, Visit visit) {
  gather_at(entries, rows, step, visit,
            [&](u32, u32 row) { return column[u64(row) * row_stride]; });
}

// The rows of one chunk of a node.
DEVICE Span chunk_rows(u32 chunk, const Node& node, const Search& search, const Rules& rules) {
  return part_of(rows_of(node), chunk - search.first_chunk, rules.chunk_rows);
}

// This lane's first row of a span that the warp walks 32 rows at a time.
DEVICE Span from_lane(Span rows) { return {rows.begin + lane_index(), rows.end}; }
