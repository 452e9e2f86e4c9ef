// Bootstrap samples, as bags of distinct rows in the order of their targets.
#include "growing/batch.cuh"
#include "primitives/sampler.cuh"

// A thread per place in `order`. Writes each row's place, and each place's entry without a weight.
// Without bootstrap it also writes each place's weight. `labels` and `row_weights` may be null.
KERNEL(1024)
place_rows(const i64* __restrict__ order, const u16* __restrict__ labels,
           const u32* __restrict__ row_weights, u32 n_rows, u32* __restrict__ place_of_row,
           u64* __restrict__ sorted_entries, u32* __restrict__ fixed_weights) {
  const u64 place = thread_in_grid();
  if (place >= n_rows) return;
  const u32 row = u32(order[place]);
  place_of_row[row] = u32(place);
  sorted_entries[place] = u64(labels ? labels[row] : 0) << 32 | row;
  if (fixed_weights) fixed_weights[place] = row_weights ? row_weights[row] : 1;
}

// A thread owns a draw. For each of up to 64 trees, it sets the tree's bit in the drawn unit's word
// of zeroed `in_bag`.
KERNEL(1024) mark_bags(Sampler sampler, u64 first_tree, u32 n_trees, u64* in_bag) {
  const u64 draw = thread_in_grid();
  if (draw >= sampler.n_draws) return;
  for (u32 tree = 0; tree < n_trees; ++tree) {
    const u32 unit = drawn_unit(sampler, bag_key(sampler, first_tree + tree), draw);
    atomicOr(in_bag + unit, u64(1) << tree);
  }
}

// A thread owns a row, and writes its group's marks to its word of `in_bag`.
KERNEL(1024)
spread_marks(const u64* __restrict__ marks, const u32* __restrict__ groups, u32 n_rows,
             u64* __restrict__ in_bag) {
  const u64 row = thread_in_grid();
  if (row < n_rows) in_bag[row] = marks[groups[row]];
}

// The other kernels give a warp to each chunk of each tree's places, tree by tree, so that the
// counters under atomics at any moment stay in cache.
struct TreeChunk {
  u32 tree;
  u32 index;
  u32 n_chunks;
};

DEVICE TreeChunk tree_chunk(const Rules& rules) {
  const u32 n_chunks = divide_up(rules.n_rows, rules.chunk_rows);
  return {warp_in_grid() / n_chunks, warp_in_grid() % n_chunks, n_chunks};
}

// `weights` is (trees, places), or without bootstrap one row for all trees.
DEVICE u32 weight_at(const u32* __restrict__ weights, u32 tree, u32 place, const Rules& rules) {
  return weights[rules.bootstrap ? u64(tree) * rules.n_rows + place : place];
}

// A tree's warps share its draws, and count them into zeroed `weights`, (trees, units). Each is
// counted at its row's place, or with null `place_of_row` at its unit's own number.
KERNEL(1024)
count_draws(Rules rules, Sampler sampler, u64 first_tree, u32 n_trees,
            const u32* __restrict__ place_of_row, u32* __restrict__ weights) {
  const TreeChunk chunk = tree_chunk(rules);
  if (chunk.tree >= n_trees) return;
  const u64 key = bag_key(sampler, first_tree + chunk.tree);
  u32* counts = weights + u64(chunk.tree) * sampler.n_units;
  const u64 first = u64(chunk.index) * WARP_SIZE + lane_index();
  const u64 step = u64(chunk.n_chunks) * WARP_SIZE;
  if (!sampler.strata && place_of_row) {
    // The usual bag has a loop of its own, with no branch between the loads that are in flight.
#pragma unroll 4
    for (u64 draw = first; draw < sampler.n_draws; draw += step) {
      atomicAdd(&counts[place_of_row[drawn_unit(sampler, key, draw)]], 1u);
    }
    return;
  }
#pragma unroll 1
  for (u64 draw = first; draw < sampler.n_draws; draw += step) {
    const u32 unit = drawn_unit(sampler, key, draw);
    atomicAdd(&counts[place_of_row ? place_of_row[unit] : unit], 1u);
  }
}

// Writes `weights`, (trees, places): the `counts` of each row's unit, (trees, units), times the
// row's factor. Adds them to each tree's zeroed total. `groups` and `factors` may be null.
KERNEL(1024)
weigh_rows(Rules rules, u32 n_trees, const u64* __restrict__ sorted_entries,
           const u32* __restrict__ groups, const u32* __restrict__ factors,
           const u32* __restrict__ counts, u32 n_units, u32* __restrict__ weights,
           u32* __restrict__ totals) {
  const TreeChunk chunk = tree_chunk(rules);
  if (chunk.tree >= n_trees) return;
  const Span places = part_of({0, rules.n_rows}, chunk.index, rules.chunk_rows);
  u32 total = 0;
#pragma unroll 4
  for (u32 place = places.begin + lane_index(); place < places.end; place += WARP_SIZE) {
    const u32 row = u32(sorted_entries[place]);
    const u32 count = counts[u64(chunk.tree) * n_units + (groups ? groups[row] : row)];
    const u32 weight = factors ? count * factors[row] : count;
    weights[u64(chunk.tree) * rules.n_rows + place] = weight;
    total += weight;
  }
  total = warp_sum(total);
  if (lane_index() == 0) atomicAdd(&totals[chunk.tree], total);
}

// Adds the draws to zeroed (trees, groups) `group_draws`. A group's places are neighbours, so a
// lane sums until its group changes.
KERNEL(1024)
count_group_draws(Rules rules, u32 n_trees, const u64* __restrict__ sorted_entries,
                  const u32* __restrict__ group_of_row, u32 n_groups,
                  const u32* __restrict__ weights, u32* __restrict__ group_draws) {
  const TreeChunk chunk = tree_chunk(rules);
  if (chunk.tree >= n_trees) return;
  u32* totals = group_draws + u64(chunk.tree) * n_groups;
  u32 own_group = 0;
  u32 draws = 0;
  const Span places = part_of({0, rules.n_rows}, chunk.index, rules.chunk_rows);
  gather(sorted_entries, from_lane(places), WARP_SIZE, group_of_row, 1,
         [&](u32 place, Entry, u32 group) {
           if (group != own_group && draws != 0) {
             atomicAdd(&totals[own_group], draws);
             draws = 0;
           }
           own_group = group;
           draws += weight_at(weights, chunk.tree, place, rules);
         });
  if (draws != 0) atomicAdd(&totals[own_group], draws);
}

// Multiplies each draw count by its tree's and group's multiplier.
KERNEL(1024)
balance_bags(Rules rules, u32 n_trees, const u64* __restrict__ sorted_entries,
             const u32* __restrict__ group_of_row, u32 n_groups,
             const u32* __restrict__ multipliers, u32* __restrict__ weights) {
  const TreeChunk chunk = tree_chunk(rules);
  if (chunk.tree >= n_trees) return;
  const Span places = part_of({0, rules.n_rows}, chunk.index, rules.chunk_rows);
  gather(sorted_entries, from_lane(places), WARP_SIZE, group_of_row, 1,
         [&](u32 place, Entry, u32 group) {
           weights[u64(chunk.tree) * rules.n_rows + place] *=
               multipliers[u64(chunk.tree) * n_groups + group];
         });
}

// Writes the number of rows drawn in chunk i to chunk_sizes[i + 1].
KERNEL(1024)
size_bags(Rules rules, u32 n_trees, const u32* __restrict__ weights,
          u32* __restrict__ chunk_sizes) {
  const TreeChunk chunk = tree_chunk(rules);
  if (chunk.tree >= n_trees) return;
  const Span places = part_of({0, rules.n_rows}, chunk.index, rules.chunk_rows);
  u32 n_drawn = 0;
#pragma unroll 4
  for (u32 place = places.begin + lane_index(); place < places.end; place += WARP_SIZE) {
    n_drawn += weight_at(weights, chunk.tree, place, rules) != 0;
  }
  n_drawn = warp_sum(n_drawn);
  if (lane_index() == 0) chunk_sizes[warp_in_grid() + 1] = n_drawn;
}

// Writes the entries of the rows drawn in chunk i, from chunk_starts[i] on.
KERNEL(1024)
fill_bags(Rules rules, u32 n_trees, const u32* __restrict__ weights,
          const u32* __restrict__ chunk_starts, const u64* __restrict__ sorted_entries,
          u64* __restrict__ entries) {
  const TreeChunk chunk = tree_chunk(rules);
  if (chunk.tree >= n_trees) return;
  const Span places = part_of({0, rules.n_rows}, chunk.index, rules.chunk_rows);
  u32 position = chunk_starts[warp_in_grid()];
  for (u32 first = places.begin; first < places.end; first += WARP_SIZE) {
    const u32 place = min(first + lane_index(), places.end - 1);
    const Entry entry = sorted_entries[place];
    const u32 weight = weight_at(weights, chunk.tree, place, rules);
    const bool drawn = weight != 0 && place == first + lane_index();
    const u32 drawn_lanes = __ballot_sync(ALL_LANES, drawn);
    if (drawn) {
      entries[position + rank_among(drawn_lanes)] = entry | u64(weight << rules.label_bits) << 32;
    }
    position += __popc(drawn_lanes);
  }
}
