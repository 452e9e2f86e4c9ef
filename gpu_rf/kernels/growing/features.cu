// What the searches need before they start: which slots a node tries, and its targets as integers.
// In each kernel a warp owns a chunk of an open node.

// variant Code: u8 u16
#include "growing/candidates.cuh"
#include "growing/targets.cuh"
#include "primitives/keys.cuh"

// A lane per slot, 32 slots at a time, compares the chunk's codes with the node's first row.
// Lowers `first_varying` to the first slot that differs. Any slot below max_features means the
// same, so the usual chunk stops after a few rows.
KERNEL(1024)
choose_features(Rules rules, const Code* __restrict__ codes, const u64* __restrict__ entries,
                const Node* __restrict__ nodes, Search* searches, u32 n_chunks,
                const u32* __restrict__ chunk_nodes) {
  const u32 chunk = warp_in_grid();
  if (chunk >= n_chunks) return;
  const Node& node = nodes[chunk_nodes[chunk]];
  Search& search = searches[chunk_nodes[chunk]];
  const Span rows = chunk_rows(chunk, node, search, rules);
  const u64 first_row = u64(row_of(entries[node.start])) * rules.row_stride;

  for (u32 first_slot = 0; first_slot < rules.n_features; first_slot += WARP_SIZE) {
    const u32 slot = min(first_slot + lane_index(), rules.n_features - 1);
    const Code* column = codes + feature_at(slot, search.key, rules);
    const Code reference = column[first_row];
    bool differs = false;
    u32 lowest = NO_SLOT;
    // Each round takes as many rows as all before it, so a constant chunk needs few.
    for (u32 begin = rows.begin, end = begin + LOADS_IN_FLIGHT; begin < rows.end;
         begin = end, end += end - rows.begin) {
      gather(entries, {begin, min(end, rows.end)}, 1, column, rules.row_stride,
             [&](u32, Entry, Code code) { differs |= code != reference; });
      const u32 differing = __ballot_sync(ALL_LANES, differs);
      if (differing != 0) lowest = first_slot + first_lane(differing);
      if (lowest < rules.max_features || lowest == first_slot) break;
    }
    if (lowest != NO_SLOT) {
      if (lane_index() == 0) atomicMin(&search.first_varying, lowest);
      return;
    }
  }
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
