// What the searches need before they start: which features a node tries, and its targets as
// integers. In each kernel a warp owns a chunk of an open node.

// variant Code: u8 u16
#include "growing/candidates.cuh"
#include "growing/targets.cuh"
#include "primitives/keys.cuh"

// The feature at a place in a node's order. Past the last place, it is the last feature again.
DEVICE u32 feature_in_order(u32 place, const Search& search, const Rules& rules) {
  return permute(search.key, min(place, rules.n_features - 1), rules.n_features, rules.grid_height,
                 rules.grid_width, rules.round_pairs);
}

// The lanes whose `column` differs in `rows` from its code in `first_row`. It stops once all the
// `wanted` lanes do, and may then miss others.
DEVICE u32 differing_lanes(const Code* __restrict__ column, u32 first_row, Span rows, u32 wanted,
                           const Entry* __restrict__ entries, const Rules& rules) {
  const u32 reference = column[u64(first_row) * rules.row_stride];
  u32 difference = 0;
  u32 differing = 0;
  // Each round takes as many rows as all before it, so a constant column needs few rounds.
  for (u32 begin = rows.begin, end = begin + LOADS_IN_FLIGHT;
       begin < rows.end && (wanted & ~differing); begin = end, end += end - rows.begin) {
    gather(entries, {begin, min(end, rows.end)}, 1, column, rules.row_stride,
           [&](u32, Entry, u32 code) { difference |= code ^ reference; });
    differing = __ballot_sync(ALL_LANES, difference != 0);
  }
  return differing;
}

// Lists the features of the `varying` lanes after a node's `n_before`, as far as there is room.
DEVICE void list_varying(u32 varying, u32 feature, u32 n_before, u32* __restrict__ own_tried,
                         const Rules& rules) {
  const u32 slot = n_before + rank_among(varying);
  if ((varying >> lane_index() & 1) && slot < rules.max_features) own_tried[slot] = feature;
}

// A node of several chunks has a bit for each place in its order. No two such nodes start within a
// chunk's length of each other.
DEVICE u64 first_place_word(const Node& node, const Rules& rules) {
  return u64(node.start / rules.chunk_rows) * divide_up(rules.n_features, WARP_SIZE);
}

// Goes down the node's order, a lane to a feature, until `max_features` of them vary in the chunk.
// A node of one chunk gets its list in `tried`. The chunks of a larger one set the bits of those
// places in `varying_places`, which is zeroed: none stops before the last place that the node
// needs.
KERNEL(1024)
choose_features(Rules rules, const Code* __restrict__ codes, const u64* __restrict__ entries,
                const Node* __restrict__ nodes, Search* searches, u32 n_chunks,
                const u32* __restrict__ chunk_nodes, u32* varying_places, u32* __restrict__ tried) {
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const Node& node = nodes[chunk_nodes[chunk]];
  Search& search = searches[chunk_nodes[chunk]];
  const Span rows = chunk_rows(chunk, node, search, rules);
  const u32 first_row = row_of(entries[node.start]);
  const bool is_whole = node.n_rows <= rules.chunk_rows;

  u32 n_found = 0;
  for (u32 first = 0; first < rules.n_features && n_found < rules.max_features;
       first += WARP_SIZE) {
    const u32 feature = feature_in_order(first + lane_index(), search, rules);
    u32 varying = lowest_lanes(rules.n_features - first);
    // A search passes over a constant feature, so a node that tries them all need not look.
    if (rules.max_features < rules.n_features) {
      const u32 wanted = varying & lowest_lanes(rules.max_features - n_found);
      varying &= differing_lanes(codes + feature, first_row, rows, wanted, entries, rules);
    }
    if (is_whole) {
      list_varying(varying, feature, n_found, tried + first_tried(search, rules), rules);
    } else if (lane_index() == 0) {
      atomicOr(&varying_places[first_place_word(node, rules) + first / WARP_SIZE], varying);
    }
    n_found += __popc(varying);
  }
  if (is_whole && lane_index() == 0) search.n_tried = min(n_found, rules.max_features);
}

// The first chunk of a node of several turns its `varying_places` into its list in `tried`.
KERNEL(1024)
list_features(Rules rules, const Node* __restrict__ nodes, Search* searches, u32 n_chunks,
              const u32* __restrict__ chunk_nodes, const u32* __restrict__ varying_places,
              u32* __restrict__ tried) {
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const Node& node = nodes[chunk_nodes[chunk]];
  Search& search = searches[chunk_nodes[chunk]];
  if (node.n_rows <= rules.chunk_rows || chunk != search.first_chunk) return;

  u32 n_found = 0;
  for (u32 first = 0; first < rules.n_features && n_found < rules.max_features;
       first += WARP_SIZE) {
    const u32 varying = varying_places[first_place_word(node, rules) + first / WARP_SIZE];
    const u32 feature = feature_in_order(first + lane_index(), search, rules);
    list_varying(varying, feature, n_found, tried + first_tried(search, rules), rules);
    n_found += __popc(varying);
  }
  if (lane_index() == 0) search.n_tried = min(n_found, rules.max_features);
}

// For a regression with several outputs. `extremes` is (nodes, outputs, 2) and zeroed. It gets the
// complement of the least target's key, and the greatest's key.
KERNEL(1024)
measure_targets(Rules rules, const double* __restrict__ targets, const u64* __restrict__ entries,
                const Node* __restrict__ nodes, const Search* __restrict__ searches, u32 n_chunks,
                const u32* __restrict__ chunk_nodes, u64* __restrict__ extremes) {
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const u32 node = chunk_nodes[chunk];
  const Span rows = chunk_rows(chunk, nodes[node], searches[node], rules);
  for (u32 output = 0; output < rules.n_outputs; ++output) {
    const TargetRange range = measured_range(rows, entries, targets + output, rules);
    if (lane_index() != 0) continue;
    u64* keys = extremes + 2 * (u64(node) * rules.n_outputs + output);
    atomicMax(&keys[0], ~key_of_value<u64>(range.lowest));
    atomicMax(&keys[1], key_of_value<u64>(range.highest));
  }
}

// Writes the (entries, outputs) targets as integers in their node's scale, so that no search
// touches a float64. Labels stay as they are. `extremes` is measure_targets', if that ran.
KERNEL(1024)
scale_targets(Rules rules, const double* __restrict__ targets, const u64* __restrict__ entries,
              const Node* __restrict__ nodes, Search* searches, u32 n_chunks,
              const u32* __restrict__ chunk_nodes, const u64* __restrict__ extremes,
              u32* __restrict__ scaled_targets) {
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const u32 node = chunk_nodes[chunk];
  const Span rows = chunk_rows(chunk, nodes[node], searches[node], rules);
  const bool is_centred = rules.criterion & IS_CENTRED;
  const auto range_of = [&](u32 output) -> TargetRange {
    if (!extremes) return sorted_range(nodes[node], entries, targets);
    const u64* keys = extremes + 2 * (u64(node) * rules.n_outputs + output);
    return {value_of_key(~keys[0]), value_of_key(keys[1])};
  };

  i32 exponent = 0;
  if (rules.criterion & IS_REGRESSION) {
    double widest = 0;
    for (u32 output = 0; output < rules.n_outputs; ++output) {
      const TargetRange range = range_of(output);
      widest = max(widest, is_centred ? range.highest - range.lowest : range.highest);
    }
    exponent = step_exponent(widest, is_centred ? SPLIT_TARGET_BITS : POISSON_TARGET_BITS);
  }
  if (chunk == searches[node].first_chunk && lane_index() == 0) {
    searches[node].step_exponent = exponent;
  }

  const double inverse_step = power_of_two(-exponent);
  for (u32 output = 0; output < rules.n_outputs; ++output) {
    const double origin = is_centred ? range_of(output).lowest : 0;
    gather(entries, from_lane(rows), WARP_SIZE, targets + output, rules.n_outputs,
           [&](u32 position, Entry, double target) {
             const double steps = (target - origin) * inverse_step;
             scaled_targets[u64(position) * rules.n_outputs + output] =
                 is_centred ? __double2uint_rd(steps) : __double2uint_ru(steps);
           });
  }
}
