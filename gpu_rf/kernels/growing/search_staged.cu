// The best split of a node of up to 4,096 rows, all on chip.
//
// A block owns a node and a tile of its slots. Together its threads copy those features' codes to
// shared memory, neighbours reading the same row. Then each warp owns one feature: it measures the
// range, and fills and scans a histogram one class at a time, so any number of classes fits.

// variant Code: u8 u16
#define RESIDENT_BLOCKS (GENERAL ? 1 : 3)
#include "growing/histogram.cuh"
#include "growing/options.cuh"

// One warp's feature.
struct Column {
  const Code* codes;  // of the node's rows, in shared memory
  u32 start;          // the node's first position
  u32 missing_code;
  Bucketing bucketing;
};

// Fills `planes` from a channel's rows, by their weights, or by ones if `count_rows`.
DEVICE void fill(u32* planes, const Column& column, const Channel& channel, bool count_rows,
                 const Entry* __restrict__ entries, const u32* __restrict__ scaled_targets,
                 const Rules& rules) {
  __syncwarp();
  clear_planes(planes, PLANES_PER_CLASS);
  __syncwarp();
  // Sparse features put most rows in the lowest bucket, where atomics would queue up.
  u32 lowest_weight = 0;
  u64 lowest_sum = 0;
  struct Row {
    u32 code;
    u32 weight;
    u32 target;
  };
  const auto load = [&](u32 position) -> Row {
    const u32 weight = count_rows ? 1 : weight_of(entries[position], rules);
    return {column.codes[position - column.start],
            channel.holds(position, scaled_targets, rules) ? weight : 0,
            REGRESSION ? target_at(scaled_targets, position, channel.output, rules) : 0};
  };
  for_each_loaded(from_lane(channel.rows), WARP_SIZE, load, [&](u32, Row row) {
    const u32 bucket =
        row.code == column.missing_code ? MISSING_BUCKET : column.bucketing.bucket(row.code);
    const u64 sum = u64(row.weight) * row.target;
    if (bucket == 0) {
      lowest_weight += row.weight;
      lowest_sum += sum;
    } else if (!channel.is_scattered || row.weight != 0) {
      add_to_bucket(planes + bucket, PLANE_SIZE, row.weight, sum);
    }
  });
  lowest_weight = warp_sum(lowest_weight);
  if (REGRESSION) lowest_sum = warp_sum(lowest_sum);
  if (lane_index() == 0) add_to_bucket(planes, PLANE_SIZE, lowest_weight, lowest_sum);
  __syncwarp();
}

// A block has a warp for each slot of a tile. Its shared memory holds each warp's planes, and then
// each warp's `column_size` codes.
KERNEL(256)
search_staged(Rules rules, const Code* __restrict__ codes, const u32* __restrict__ n_codes,
              const u32* __restrict__ log_table, const u64* __restrict__ entries,
              const u32* __restrict__ scaled_targets, const Node* __restrict__ nodes,
              Search* searches, const u32* __restrict__ queue, const u32* __restrict__ tried,
              u32 n_tiles, u32 column_size) {
  DYNAMIC_SHARED(u32, all_planes);
  const u32 n_warps = blockDim.x / WARP_SIZE;
  Code* staged = reinterpret_cast<Code*>(all_planes + n_warps * PLANES_PER_CLASS * PLANE_SIZE);
  const u32 node = queue[blockIdx.x / n_tiles];
  Search& search = searches[node];
  const Span rows = rows_of(nodes[node]);
  const Span slots = part_of(slots_of(search), blockIdx.x % n_tiles, n_warps);
  const u32 n_slots = slots.end - slots.begin;
  if (n_slots == 0) return;

  // Stage the codes.
  const u32 rows_at_once = blockDim.x / n_slots;
  const u32 own_row = threadIdx.x / n_slots;
  const u32 own_column = threadIdx.x % n_slots;
  if (own_row < rows_at_once) {
    const u32 slot = slots.begin + own_column;
    Code* target = staged + own_column * column_size;
    gather_codes<GENERAL>(
        entries, {rows.begin + own_row, rows.end}, rows_at_once, codes, slot,
        feature_at(slot, tried, search, rules), rules,
        [&](u32 position, Entry, Code code) { target[position - rows.begin] = code; });
  }
  __syncthreads();
  if (warp_in_block() >= n_slots) return;

  // Measure the range.
  const Code* own_codes = staged + warp_in_block() * column_size;
  const u32 slot = slots.begin + warp_in_block();
  const u32 feature = feature_at(slot, tried, search, rules);
  const u32 missing_code = n_codes[feature];
  CodeRange range;
#pragma unroll 4
  for (u32 i = lane_index(); i < rows.end - rows.begin; i += WARP_SIZE) {
    range.add(own_codes[i], missing_code);
  }
  range.low = warp_min(range.low);
  range.high = warp_max(range.high);
  range.has_missing = __any_sync(ALL_LANES, range.has_missing);
  if (!range.varies()) return;

  // Score the candidates.
  const Bucketing bucketing = GENERAL
                                  ? bucket_or_cut(range.low, range.high, feature, search.key, rules)
                                  : bucket_range(range.low, range.high);
  const Column column = {own_codes, rows.begin, missing_code, bucketing};
  const i32 trend = GENERAL ? trend_of(feature, rules) : 0;
  u32* planes = all_planes + warp_in_block() * PLANES_PER_CLASS * PLANE_SIZE;
#pragma unroll 1
  for (u32 missing_left = 0; missing_left <= range.has_missing; ++missing_left) {
    BucketScan scan(missing_left, log_table);
    if (rules.min_samples_leaf > 1) {
      fill(planes, column, {rows, 0, 0, false, true}, true, entries, scaled_targets, rules);
      scan.require_rows(planes, rules.min_samples_leaf);
    }
    for_each_channel(entries, scaled_targets, rows, rules, [&](const Channel& channel) {
      fill(planes, column, channel, false, entries, scaled_targets, rules);
      scan.add_class(planes);
      if (GENERAL && channel.ends_output) scan.finish_output(search.min_leaf_weight, trend);
    });
    // Out here, the plain variant's scores hold no registers during the loop.
    if (!GENERAL) scan.finish_output(search.min_leaf_weight, trend);
    offer(&search.best, scan.best(slot, bucketing));
  }
}
