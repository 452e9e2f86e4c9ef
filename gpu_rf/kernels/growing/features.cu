// What the searches need before they start: which features a node tries, and its targets as
// integers. In each kernel a warp owns a chunk of an open node.

// variant Code: u8 u16
#include "growing/candidates.cuh"
#include "growing/targets.cuh"
#include "growing/varying.cuh"
#include "primitives/keys.cuh"

// The feature at a place in a node's order. Past the last place, it is the last feature again.
DEVICE u32 feature_in_order(u32 place, const Search& search, const Rules& rules) {
  return permute(search.key, min(place, rules.n_features - 1), rules.n_features, rules.grid_height,
                 rules.grid_width, rules.round_pairs);
}

// Goes down the node's order, a lane to a place, up to `n_places`, and lists in `own_tried` the
// first `max_features` for which varies(feature). Returns how many it found.
template <typename Varies>
DEVICE u32 list_varying(u32* own_tried, u32 n_places, const Search& search, const Rules& rules,
                        Varies varies) {
  u32 n_found = 0;
  for (u32 first = 0; first < n_places && n_found < rules.max_features; first += WARP_SIZE) {
    const u32 feature = feature_in_order(first + lane_index(), search, rules);
    const bool is_varying = first + lane_index() < n_places && varies(feature);
    const u32 varying = __ballot_sync(ALL_LANES, is_varying);
    const u32 slot = n_found + rank_among(varying);
    if (own_tried && is_varying && slot < rules.max_features) own_tried[slot] = feature;
    n_found += __popc(varying);
  }
  return min(n_found, rules.max_features);
}

// Whether this is the last of `n_warps` to come here. It then sees the others' atomics.
DEVICE bool arrives_last(u32* n_arrived, u32 n_warps) {
  __syncwarp();
  if (n_warps == 1) return true;
  __threadfence();
  const u32 n_before = lane_index() == 0 ? atomicAdd(n_arrived, 1u) : 0;
  if (__shfl_sync(ALL_LANES, n_before, 0) != n_warps - 1) return false;
  __threadfence();
  __syncwarp();
  return true;
}

// Lists in `tried` the first `max_features` features in the node's order that vary in it.
//
// On dense data, a few rows show that the very first do. Otherwise every chunk marks all the
// features that vary, and the last to finish makes the list. `all_marks` is (chunks, words) and
// zeroed. A node's first chunk has a count of the finished ones there, and then a bit a feature.
KERNEL(1024)
choose_features(Rules rules, const Code* __restrict__ codes, const u64* __restrict__ entries,
                const Node* __restrict__ nodes, Search* searches, u32 n_chunks,
                const u32* __restrict__ chunk_nodes, u32* all_marks, u32 n_words, u32* tried) {
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const Node& node = nodes[chunk_nodes[chunk]];
  Search& search = searches[chunk_nodes[chunk]];
  const u32 n_node_chunks = divide_up(node.n_rows, rules.chunk_rows);
  u32* own_tried = tried + first_tried(search, rules);

  // A search passes over a constant feature, so a node that tries them all need not look.
  const bool tries_all = rules.max_features == rules.n_features;
  u32 n_tried =
      list_varying(n_node_chunks == 1 ? own_tried : nullptr, rules.max_features, search, rules,
                   [&](u32 feature) {
                     return tries_all || probes_differ(codes + feature, node, entries, rules);
                   });
  const bool takes_first = n_tried == rules.max_features;
  if (!takes_first || n_node_chunks > 1) {
    u32* n_finished = all_marks + u64(search.first_chunk) * n_words;
    u32* marks = n_finished + 1;
    if (!takes_first) {
      mark_varying(marks, row_of(entries[node.start]), chunk_rows(chunk, node, search, rules),
                   codes, entries, rules);
    }
    if (!arrives_last(n_finished, n_node_chunks)) return;
    // An atomic reads past the multiprocessor's own cache, which may be stale.
    n_tried = list_varying(own_tried, rules.n_features, search, rules, [&](u32 feature) {
      return takes_first || (atomicOr(&marks[feature / WARP_SIZE], 0u) >> feature % WARP_SIZE & 1);
    });
  }
  if (lane_index() == 0) search.n_tried = n_tried;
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
