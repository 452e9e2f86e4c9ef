// The best split of a node too large for one block, through histograms in global memory.
//
// A pass covers `pass_slots` of each large node's slots. `specs` is (nodes, pass_slots), and
// `histograms` is (nodes, pass_slots, n_planes, PLANE_SIZE), zeroed. The planes are each channel's,
// and then, if min_samples_leaf is above 1, one of distinct rows.

// variant Code: u8 u16
#include "growing/histogram.cuh"
#include "growing/options.cuh"

// What one histogram counts: a slot of a large node, and how its codes are bucketed.
struct HistogramSpec {
  u32 feature;
  u32 slot;
  Bucketing bucketing;
  u32 measured_low;
  u32 measured_high;
  u32 wants_counting;
};

// Odd, so that neighbouring threads that hit the same bucket of their features use other banks.
constexpr u32 SHARED_PLANE_SIZE = N_BUCKETS + 1;

DEVICE u32 first_plane(u32 output, u32 label, const Rules& rules) {
  if (REGRESSION) return output * PLANES_PER_CLASS;
  return has_scattered_classes(rules) ? at_address<u32>(rules.first_classes)[output] + label
                                      : label;
}

// A thread per histogram. Writes its spec, with buckets over the node's inherited range.
KERNEL(1024)
plan_histograms(Rules rules, const Search* __restrict__ searches, const u32* __restrict__ queue,
                const u32* __restrict__ tried, const Bounds* __restrict__ ranges, u32 pass,
                u32 pass_slots, u32 n_histograms, HistogramSpec* __restrict__ specs) {
  if (thread_in_grid() >= n_histograms) return;
  const u32 index = u32(thread_in_grid());
  const Search& search = searches[queue[index / pass_slots]];
  const Span slots = part_of(slots_of(search), pass, pass_slots);
  const u32 slot = slots.begin + index % pass_slots;
  HistogramSpec spec = {
      0, slot < slots.end ? slot : NO_SLOT, {0, 0, 0}, CODE_MASK, 0, slot < slots.end};
  if (spec.wants_counting) {
    spec.feature = feature_at(slot, tried, search, rules);
    const Bounds range = ranges[u64(index / pass_slots) * rules.n_features + spec.feature];
    spec.bucketing = bucket_range(range.low, range.high);
  }
  specs[index] = spec;
}

// A block owns a slab of a node's rows and a tile of its histograms. A thread keeps to one of them,
// and neighbours read the same row. One channel at a time is counted in shared memory and added to
// `histograms`. Also measures the range of each one's codes.
//
// For each histogram of a tile, shared memory holds one channel's planes and any plane of rows.
KERNEL(1024)
build_histograms(Rules rules, const Code* __restrict__ codes, const u32* __restrict__ n_codes,
                 const u64* __restrict__ entries, const u32* __restrict__ scaled_targets,
                 const Node* __restrict__ nodes, const Search* __restrict__ searches,
                 const u32* __restrict__ slab_nodes, u32 pass, u32 pass_slots, u32 tile_slots,
                 u32 n_planes, HistogramSpec* specs, u32* histograms) {
  DYNAMIC_SHARED(u32, counters);
  __shared__ u32 measured_low[WARP_SIZE];
  __shared__ u32 measured_high[WARP_SIZE];
  const u32 n_tiles = divide_up(pass_slots, tile_slots);
  const u32 slab = blockIdx.x / n_tiles;
  const Node& node = nodes[slab_nodes[slab]];
  const Search& search = searches[slab_nodes[slab]];
  const Span slots = part_of(slots_of(search), pass, pass_slots);
  const Span tile = part_of({0, slots.end - slots.begin}, blockIdx.x % n_tiles, tile_slots);
  const u32 n_histograms = tile.end - tile.begin;
  if (n_histograms == 0) return;

  const u64 first_histogram = u64(search.queue_position) * pass_slots + tile.begin;
  const u32 own = threadIdx.x % n_histograms;
  const u32 own_row = threadIdx.x / n_histograms;
  const u32 rows_at_once = blockDim.x / n_histograms;
  HistogramSpec& spec = specs[first_histogram + own];
  const bool counting = spec.wants_counting && own_row < rows_at_once;
  if (!__syncthreads_or(counting)) return;

  const bool count_rows = rules.min_samples_leaf > 1;
  const u32 histogram_size = (PLANES_PER_CLASS + count_rows) * SHARED_PLANE_SIZE | 1;
  for (u32 i = threadIdx.x; i < n_histograms * histogram_size; i += blockDim.x) counters[i] = 0;
  if (own_row == 0) {
    measured_low[own] = CODE_MASK;
    measured_high[own] = 0;
  }

  const Bucketing bucketing = spec.bucketing;
  const u32 feature = spec.feature;
  const u32 slot = spec.slot;
  // Eight-bit codes have a bucket each, and need no closer look but for a random threshold.
  constexpr bool MEASURES = GENERAL || sizeof(Code) > 1;
  const u32 missing_code = n_codes[feature];
  u32* own_counters = counters + own * histogram_size;
  CodeRange range;
  // Slabs of one node are equal, so that none is too short to pay for its own flush.
  const u32 slab_rows = divide_up(node.n_rows, divide_up(node.n_rows, rules.slab_rows));
  const Span rows = part_of(rows_of(node), slab - search.first_slab, slab_rows);
  for_each_channel(entries, scaled_targets, rows, rules, [&](const Channel& channel) {
    const bool adds_rows = count_rows && channel.output == 0;
    __syncthreads();
    if (counting) {
      gather_codes<GENERAL>(
          entries, {channel.rows.begin + own_row, channel.rows.end}, rows_at_once, codes, slot,
          feature, rules, [&](u32 position, Entry entry, u32 code) {
            if (!channel.holds(position, scaled_targets, rules)) return;
            u32* counter =
                own_counters + (code == missing_code ? MISSING_BUCKET : bucketing.bucket(code));
            const u32 weight = weight_of(entry, rules);
            const u32 target =
                REGRESSION ? target_at(scaled_targets, position, channel.output, rules) : 0;
            add_to_bucket(counter, SHARED_PLANE_SIZE, weight, u64(weight) * target);
            if (adds_rows) atomicAdd(counter + PLANES_PER_CLASS * SHARED_PLANE_SIZE, 1u);
            if (MEASURES) range.add(code, missing_code);
          });
    }
    __syncthreads();

    // Flush the occupied buckets, and clear them for the next channel.
    const u32 plane = first_plane(channel.output, channel.label, rules);
    for (u32 i = threadIdx.x; i < n_histograms * SHARED_PLANE_SIZE; i += blockDim.x) {
      const u32 flushed = i / SHARED_PLANE_SIZE;
      const u32 bucket = i % SHARED_PLANE_SIZE;
      u32* counter = counters + flushed * histogram_size + bucket;
      if (*counter == 0) continue;
      const auto take = [&](u32 own_plane) {
        const u32 count = counter[own_plane * SHARED_PLANE_SIZE];
        counter[own_plane * SHARED_PLANE_SIZE] = 0;
        return count;
      };
      u32* total = histograms + (first_histogram + flushed) * n_planes * PLANE_SIZE + bucket;
      add_to_bucket(total + plane * PLANE_SIZE, PLANE_SIZE, take(0),
                    REGRESSION ? u64(take(2)) << 32 | take(1) : 0);
      if (adds_rows) atomicAdd(total + (n_planes - 1) * PLANE_SIZE, take(PLANES_PER_CLASS));
    }
  });

  if (!MEASURES) return;
  atomicMin(&measured_low[own], range.low);
  atomicMax(&measured_high[own], range.high);
  __syncthreads();
  if (own_row == 0) {
    atomicMin(&spec.measured_low, measured_low[own]);
    atomicMax(&spec.measured_high, measured_high[own]);
  }
}

// A warp per histogram. If different codes all fell in one bucket, or the threshold is to be
// random, it puts the buckets over their measured range and clears them, to be counted again.
KERNEL(1024)
narrow_histograms(Rules rules, const Search* __restrict__ searches, const u32* __restrict__ queue,
                  u32 pass_slots, u32 n_histograms, u32 n_planes, HistogramSpec* __restrict__ specs,
                  u32* __restrict__ histograms) {
  const u32 index = warp_in_grid();
  if (index >= n_histograms) return;
  HistogramSpec spec = specs[index];
  const u32 low = spec.measured_low;
  const u32 high = spec.measured_high;
  spec.wants_counting = low < high && (rules.code_values ||
                                       spec.bucketing.bucket(low) == spec.bucketing.bucket(high));
  if (spec.wants_counting) {
    const u64 key = searches[queue[index / pass_slots]].key;
    spec.bucketing = bucket_or_cut(low, high, spec.feature, key, rules);
    clear_planes(histograms + u64(index) * n_planes * PLANE_SIZE, n_planes);
  }
  __syncwarp();
  if (lane_index() == 0) specs[index] = spec;
}

// The labels of an output that a node may have.
DEVICE Span labels_of(Span rows, u32 output, const Entry* __restrict__ entries,
                      const Rules& rules) {
  if (REGRESSION) return {0, 1};
  if (has_scattered_classes(rules))
    return {0, first_plane(output + 1, 0, rules) - first_plane(output, 0, rules)};
  return {label_of(entries[rows.begin], rules), label_of(entries[rows.end - 1], rules) + 1};
}

// A warp per histogram scans it, and offers its best candidate to the node.
KERNEL(256)
search_large(Rules rules, const u32* __restrict__ log_table, const u64* __restrict__ entries,
             const Node* __restrict__ nodes, Search* searches, const u32* __restrict__ queue,
             u32 pass_slots, u32 n_histograms, u32 n_planes,
             const HistogramSpec* __restrict__ specs, const u32* __restrict__ histograms) {
  const u32 index = warp_in_grid();
  if (index >= n_histograms || specs[index].slot == NO_SLOT) return;
  const HistogramSpec& spec = specs[index];
  Search& search = searches[queue[index / pass_slots]];
  const Span rows = rows_of(nodes[queue[index / pass_slots]]);
  const u32* planes = histograms + u64(index) * n_planes * PLANE_SIZE;
  bool has_missing = false;
#pragma unroll 1
  for (u32 missing_left = 0; missing_left <= has_missing; ++missing_left) {
    BucketScan scan(missing_left, log_table);
    if (rules.min_samples_leaf > 1) {
      scan.require_rows(planes + (n_planes - 1) * PLANE_SIZE, rules.min_samples_leaf);
    }
#pragma unroll 1
    for (u32 output = 0; output < n_outputs(rules); ++output) {
      const Span labels = labels_of(rows, output, entries, rules);
#pragma unroll 1
      for (u32 label = labels.begin; label < labels.end; ++label) {
        const u32* own_planes = planes + first_plane(output, label, rules) * PLANE_SIZE;
        scan.add_class(own_planes);
        has_missing |= own_planes[MISSING_BUCKET] != 0;
      }
      scan.finish_output(search.min_leaf_weight, GENERAL ? trend_of(spec.feature, rules) : 0);
    }
    offer(&search.best, scan.best(spec.slot, spec.bucketing));
  }
}
