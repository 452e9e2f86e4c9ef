// A stable partition of every node that splits. In both kernels a warp owns a chunk of a node.
// variant Code: u8 u16
#include "growing/options.cuh"

// Writes each entry's side, and the number that go left in chunk i to left_counts[i + 1]. Adds to
// the node's Search the left weight, the codes on each side of the gap, and whether any is missing.
KERNEL(1024)
mark_sides(Rules rules, const Code* __restrict__ codes, const u32* __restrict__ n_codes,
           const u64* __restrict__ entries, const Node* __restrict__ nodes, Search* searches,
           u32 n_chunks, const u32* __restrict__ chunk_nodes, u8* __restrict__ goes_left,
           u32* __restrict__ left_counts) {
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const Node& node = nodes[chunk_nodes[chunk]];
  Search& search = searches[chunk_nodes[chunk]];
  if (node.feature == LEAF) return;
  const Candidate split = unpack(search.best);
  const u32 missing_code = n_codes[node.feature];

  u32 n_left = 0;
  u32 left_weight = 0;
  u32 left_code = 0;
  u32 right_code = CODE_MASK;
  bool has_missing = false;
  gather_codes<true>(entries, from_lane(chunk_rows(chunk, node, search, rules)), WARP_SIZE, codes,
                     split.slot, node.feature, rules, [&](u32 position, Entry entry, u32 code) {
                       const bool missing = code == missing_code;
                       const bool left = missing ? split.missing_left : code <= split.cut;
                       goes_left[position] = left;
                       has_missing |= missing;
                       n_left += left;
                       if (left) left_weight += weight_of(entry, rules);
                       if (left && !missing) left_code = max(left_code, code);
                       if (!left) right_code = min(right_code, code);
                     });

  n_left = warp_sum(n_left);
  left_weight = warp_sum(left_weight);
  left_code = warp_max(left_code);
  right_code = warp_min(right_code);
  has_missing = __any_sync(ALL_LANES, has_missing);
  if (lane_index() != 0) return;
  left_counts[chunk + 1] = n_left;
  atomicAdd(&search.left_weight, left_weight);
  atomicMax(&search.left_code, left_code);
  atomicMin(&search.right_code, right_code);
  if (has_missing) atomicOr(&search.has_missing, 1u);
}

// Copies each entry to its child's span of `moved`. `left_before` sums left_counts.
KERNEL(1024)
move_rows(Rules rules, const u64* __restrict__ entries, const Node* __restrict__ nodes,
          const Search* __restrict__ searches, u32 n_chunks, const u32* __restrict__ chunk_nodes,
          const u8* __restrict__ goes_left, const u32* __restrict__ left_before,
          u64* __restrict__ moved) {
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const Node& node = nodes[chunk_nodes[chunk]];
  const Search& search = searches[chunk_nodes[chunk]];
  if (node.feature == LEAF) return;
  const Span rows = chunk_rows(chunk, node, search, rules);
  const u32 end_chunk = search.first_chunk + divide_up(node.n_rows, rules.chunk_rows);
  u32 next_left = node.start + (left_before[chunk] - left_before[search.first_chunk]);
  // A row that goes right moves up by the number of later rows that go left.
  const u32 end_left = node.start + (left_before[end_chunk] - left_before[search.first_chunk]);

  for (u32 first = rows.begin; first < rows.end; first += LOADS_IN_FLIGHT * WARP_SIZE) {
    Entry entry[LOADS_IN_FLIGHT];
    bool left[LOADS_IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < LOADS_IN_FLIGHT; ++i) {
      const u32 position = first + i * WARP_SIZE + lane_index();
      entry[i] = position < rows.end ? entries[position] : 0;
      left[i] = position < rows.end && goes_left[position];
    }
#pragma unroll
    for (u32 i = 0; i < LOADS_IN_FLIGHT; ++i) {
      const u32 position = first + i * WARP_SIZE + lane_index();
      const u32 left_lanes = __ballot_sync(ALL_LANES, left[i]);
      const u32 own_left = next_left + rank_among(left_lanes);
      if (position < rows.end)
        moved[left[i] ? own_left : position + end_left - own_left] = entry[i];
      next_left += __popc(left_lanes);
    }
  }
}
