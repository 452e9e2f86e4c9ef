// The order of a categorical feature's levels: the sums for a tree's, and a node's own.
//
// A tree ranks all the levels once, on the host. At each depth, `rank_entries` then writes the rank
// that the searches see in place of each code. For a feature with sets, that is the level's place
// among the node's own, and `write_sets` turns the winning cut back into ranks of the tree.

// variant Code: u8 u16
#include "growing/level_keys.cuh"
#include "growing/options.cuh"

// Every kernel here is for blocks of up to this many warps, which each work alone.
constexpr u32 MAX_WARPS = 4;

// Passed by value: how the batch's trees score a row. All but the last are addresses.
struct RowScores {
  u64 outputs;       // u32 per tree
  u64 row_values;    // u16, (outputs, rows)
  u64 class_scores;  // u8, (trees, n_classes), or 0 for regression
  u64 n_classes;
};

// One categorical feature, as one tree sees it.
struct Levels {
  const Code* column;
  const u16* ranks;  // by code; null while the tree has none, and then a code is its own rank
  const u16* row_values;
  const u8* class_scores;
  u32 count;

  DEVICE u32 rank(u32 code) const { return ranks && code != count ? ranks[code] : code; }

  DEVICE u32 score(u32 row) const {
    return class_scores ? class_scores[row_values[row]] : row_values[row];
  }
};

DEVICE Levels levels_of(u32 feature, u32 tree, const Code* codes, const u32* n_codes,
                        const RowScores& scores, const Rules& rules) {
  const u64 first_rank = u64(tree) * rules.n_ranks + category_of(feature, rules).first_rank;
  const u64 first_value = u64(at_address<u32>(scores.outputs)[tree]) * rules.n_rows;
  return {
      codes + feature, rules.ranks ? at_address<u16>(rules.ranks) + first_rank : nullptr,
      at_address<u16>(scores.row_values) + first_value,
      scores.class_scores ? at_address<u8>(scores.class_scores) + tree * scores.n_classes : nullptr,
      n_codes[feature]};
}

// A warp's shared memory.
struct Workspace {
  u32 sums[MAX_SET_LEVELS * N_SUMS];  // of up to 65,536 rows
  u32 keys[MAX_SET_LEVELS];           // of the levels that the node has, in the tree's order
  u8 places[MAX_SET_LEVELS];          // by rank in the tree
};

// Sums these rows by rank into `work.sums`. Ranks that have no room there are too spread out to
// collide often, and go straight to `totals`.
DEVICE void sum_rows(Workspace& work, const Levels& levels, Span rows,
                     const Entry* __restrict__ entries, const Rules& rules, u64* totals) {
  const u32 n_sums = min(levels.count, MAX_SET_LEVELS) * N_SUMS;
  for (u32 i = lane_index(); i < n_sums; i += WARP_SIZE) work.sums[i] = 0;
  __syncwarp();
  gather(entries, from_lane(rows), WARP_SIZE, levels.column, rules.row_stride,
         [&](u32, Entry entry, u32 code) {
           if (code == levels.count) return;
           const u32 rank = levels.rank(code);
           const u32 score = levels.score(row_of(entry));
           u32 power = 1;
#pragma unroll
           for (u32 i = 0; i < N_SUMS; ++i, power *= score) {
             if (totals && rank >= MAX_SET_LEVELS) {
               atomicAdd(&totals[rank * N_SUMS + i], u64(power));
             } else {
               atomicAdd(&work.sums[rank * N_SUMS + i], power);
             }
           }
         });
  __syncwarp();
}

// Adds the sums of these rows to `totals`, which other warps add to as well.
DEVICE void add_rows(Workspace& work, const Levels& levels, Span rows,
                     const Entry* __restrict__ entries, const Rules& rules, u64* totals) {
  sum_rows(work, levels, rows, entries, rules, totals);
  for (u32 i = lane_index(); i < min(levels.count, MAX_SET_LEVELS) * N_SUMS; i += WARP_SIZE) {
    if (work.sums[i] != 0) atomicAdd(&totals[i], u64(work.sums[i]));
  }
}

// A warp owns one categorical feature of one chunk of one bag. It adds to `sums`, which is
// (trees, n_ranks, N_SUMS) by code, and zeroed.
KERNEL(128)
sum_tree_levels(Rules rules, RowScores scores, const Code* __restrict__ codes,
                const u32* __restrict__ n_codes, const u64* __restrict__ entries,
                const u32* __restrict__ chunk_starts, u32 n_chunks,
                const u32* __restrict__ features, u32 n_features, u64* sums) {
  __shared__ Workspace workspaces[MAX_WARPS];
  const u64 warp = thread_in_grid() / WARP_SIZE;
  const u32 chunk = u32(warp / n_features);
  if (chunk >= n_chunks || chunk_starts[chunk] == chunk_starts[chunk + 1]) return;
  const u32 feature = features[warp % n_features];
  const u32 tree = chunk / divide_up(rules.n_rows, rules.chunk_rows);
  const u64 first_cell = u64(tree) * rules.n_ranks + category_of(feature, rules).first_rank;
  add_rows(workspaces[warp_in_block()], levels_of(feature, tree, codes, n_codes, scores, rules),
           {chunk_starts[chunk], chunk_starts[chunk + 1]}, entries, rules,
           sums + first_cell * N_SUMS);
}

// In the rest, a warp owns a chunk of an open node. `large_sums` is (large nodes, columns of ranks,
// most_set_levels, N_SUMS), by rank in the tree.

DEVICE u64 first_large_sum(u32 slot, u32 feature, const Search& search, const Rules& rules) {
  const u64 column =
      u64(search.queue_position) * n_rank_columns(rules) + rank_column(slot, feature, rules);
  return column * rules.most_set_levels * N_SUMS;
}

// Calls visit(slot, feature) for each categorical feature that the node tries.
template <typename Visit>
DEVICE void for_each_categorical(const u32* __restrict__ tried, const Search& search,
                                 const Rules& rules, Visit visit) {
  for (u32 first = 0; first < search.n_tried; first += WARP_SIZE) {
    const u32 slot = first + lane_index();
    const u32 feature = feature_at(min(slot, search.n_tried - 1), tried, search, rules);
    u32 lanes = __ballot_sync(ALL_LANES, slot < search.n_tried && is_categorical(feature, rules));
#pragma unroll 1
    for (; lanes != 0; lanes &= lanes - 1) {
      visit(first + first_lane(lanes), __shfl_sync(ALL_LANES, feature, first_lane(lanes)));
      __syncwarp();
    }
  }
}

// Adds a large node's chunk to `large_sums`, which is zeroed.
KERNEL(128)
sum_large_levels(Rules rules, RowScores scores, const Code* __restrict__ codes,
                 const u32* __restrict__ n_codes, const u64* __restrict__ entries,
                 const Node* __restrict__ nodes, const Search* __restrict__ searches, u32 n_chunks,
                 const u32* __restrict__ chunk_nodes, const u32* __restrict__ tried,
                 u64* large_sums) {
  __shared__ Workspace workspaces[MAX_WARPS];
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const Node& node = nodes[chunk_nodes[chunk]];
  const Search& search = searches[chunk_nodes[chunk]];
  if (node.n_rows <= rules.measured_rows) return;
  for_each_categorical(tried, search, rules, [&](u32 slot, u32 feature) {
    if (!has_sets(feature, rules)) return;
    add_rows(workspaces[warp_in_block()],
             levels_of(feature, node.tree, codes, n_codes, scores, rules),
             chunk_rows(chunk, node, search, rules), entries, rules,
             large_sums + first_large_sum(slot, feature, search, rules));
  });
}

// Calls use(sums) with the node's sums of a feature. A node that is not large is summed here.
template <typename Use>
DEVICE void with_sums(Workspace& work, const Levels& levels, u32 slot, u32 feature,
                      const Node& node, const Search& search, const Entry* __restrict__ entries,
                      const u64* __restrict__ large_sums, const Rules& rules, Use use) {
  if (node.n_rows > rules.measured_rows) {
    use(large_sums + first_large_sum(slot, feature, search, rules));
  } else {
    sum_rows(work, levels, rows_of(node), entries, rules, nullptr);
    use(static_cast<const u32*>(work.sums));
  }
}

// Fills `work.keys` and `work.places` for the levels that the node has. Returns how many that is.
template <typename Sum>
DEVICE u32 order_levels(Workspace& work, const LevelKeys& keys, const Sum* sums, u32 n_ranks) {
  u32 n_occupied = 0;
  for (u32 first = 0; first < n_ranks; first += WARP_SIZE) {
    const u32 rank = first + lane_index();
    const bool is_occupied = rank < n_ranks && sums[rank * N_SUMS] != 0;
    const u32 occupied = __ballot_sync(ALL_LANES, is_occupied);
    if (is_occupied) work.keys[n_occupied + rank_among(occupied)] = keys.key(sums, rank);
    n_occupied += __popc(occupied);
  }
  __syncwarp();
  for (u32 own = lane_index(); own < n_occupied; own += WARP_SIZE) {
    const u32 key = work.keys[own];
    u32 place = 0;
    for (u32 other = 0; other < n_occupied; ++other) place += work.keys[other] < key;
    work.places[key % MAX_SET_LEVELS] = u8(place);
  }
  __syncwarp();
  return n_occupied;
}

// Writes `entry_ranks`, which is (columns of ranks, entries), for the features that the node tries.
// The first chunk of a node that is not large does all of it, so that its rows are summed once.
KERNEL(128)
rank_entries(Rules rules, RowScores scores, const Code* __restrict__ codes,
             const u32* __restrict__ n_codes, const u64* __restrict__ entries,
             const Node* __restrict__ nodes, const Search* __restrict__ searches, u32 n_chunks,
             const u32* __restrict__ chunk_nodes, const u32* __restrict__ tried,
             const u64* __restrict__ large_sums, Code* __restrict__ entry_ranks) {
  __shared__ Workspace workspaces[MAX_WARPS];
  Workspace& work = workspaces[warp_in_block()];
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const Node& node = nodes[chunk_nodes[chunk]];
  const Search& search = searches[chunk_nodes[chunk]];
  const bool is_large = node.n_rows > rules.measured_rows;
  if (!is_large && chunk != search.first_chunk) return;
  const Span rows = is_large ? chunk_rows(chunk, node, search, rules) : rows_of(node);

  for_each_categorical(tried, search, rules, [&](u32 slot, u32 feature) {
    const Levels levels = levels_of(feature, node.tree, codes, n_codes, scores, rules);
    const bool has_own_order = has_sets(feature, rules);
    if (has_own_order) {
      with_sums(work, levels, slot, feature, node, search, entries, large_sums, rules,
                [&](const auto* sums) {
                  order_levels(work, LevelKeys(sums, levels.count), sums, levels.count);
                });
    }
    Code* own_ranks = entry_ranks + u64(rank_column(slot, feature, rules)) * rules.n_entries;
    gather(entries, from_lane(rows), WARP_SIZE, levels.column, rules.row_stride,
           [&](u32 position, Entry, u32 code) {
             const u32 rank = levels.rank(code);
             const bool is_placed = has_own_order && code != levels.count;
             own_ranks[position] = Code(is_placed ? work.places[rank] : rank);
           });
  });
}

// The greatest key that goes left, where the node's levels up to the place `cut` do. A level that
// the node lacks goes with the nearest key that it has.
DEVICE u32 last_left_key(const Workspace& work, u32 n_occupied, u32 cut) {
  if (cut + 1 >= n_occupied) return ~0u;
  u32 on_both_sides = 0;
  for (u32 own = lane_index(); own < n_occupied; own += WARP_SIZE) {
    const u32 place = work.places[work.keys[own] % MAX_SET_LEVELS];
    if (place == cut || place == cut + 1) on_both_sides += work.keys[own];
  }
  return warp_sum(on_both_sides) / 2;
}

// The first chunk of a node that splits on a feature with sets writes the ranks that go left.
// `sets` is (nodes, words for most_set_levels), and zeroed.
KERNEL(128)
write_sets(Rules rules, RowScores scores, const Code* __restrict__ codes,
           const u32* __restrict__ n_codes, const u64* __restrict__ entries,
           const Node* __restrict__ nodes, const Search* __restrict__ searches, u32 n_chunks,
           const u32* __restrict__ chunk_nodes, const u64* __restrict__ large_sums,
           u32* __restrict__ sets) {
  __shared__ Workspace workspaces[MAX_WARPS];
  Workspace& work = workspaces[warp_in_block()];
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const Node& node = nodes[chunk_nodes[chunk]];
  const Search& search = searches[chunk_nodes[chunk]];
  if (chunk != search.first_chunk || node.feature == LEAF || !has_sets(node.feature, rules)) return;

  const Candidate split = unpack(search.best);
  const Levels levels = levels_of(node.feature, node.tree, codes, n_codes, scores, rules);
  u32* own_set = sets + u64(chunk_nodes[chunk]) * divide_up(rules.most_set_levels, WARP_SIZE);
  with_sums(work, levels, split.slot, node.feature, node, search, entries, large_sums, rules,
            [&](const auto* sums) {
              const LevelKeys keys(sums, levels.count);
              const u32 n_occupied = order_levels(work, keys, sums, levels.count);
              const u32 last_left = last_left_key(work, n_occupied, split.cut);
              for (u32 first = 0; first < levels.count; first += WARP_SIZE) {
                const u32 rank = first + lane_index();
                const bool is_left = rank < levels.count && keys.key(sums, rank) <= last_left;
                const u32 word = __ballot_sync(ALL_LANES, is_left);
                if (lane_index() == 0) own_set[first / WARP_SIZE] = word;
              }
            });
}
