// The best split of a node of up to 32 rows, with no histogram and no sort.
//
// A warp owns the node, and takes its slots 32 at a time. A lane per slot copies that feature's
// codes to shared memory. Then a lane per (feature, row) scores the cut just above that row's
// bucket, by comparing every row with it. Constant features get no lanes.

// variant Code: u8 u16
#include "growing/channels.cuh"
#include "growing/options.cuh"

// One feature that varies, with one direction for its missing rows.
struct __align__(16) Trial {
  Bucketing bucketing;
  u8 lane;
  u8 missing_left;
  i8 trend;
};

struct __align__(8) TinyRow {
  u32 weight;
  u32 value;  // The scaled target; or the class's weight in its last row, and zero in the others.
};

struct Workspace {
  Trial trials[2 * WARP_SIZE];
  TinyRow rows[WARP_SIZE];
  u8 order[WARP_SIZE];  // With scattered classes: the row that each of `rows` describes.
  u16 codes[WARP_SIZE][WARP_SIZE + 2];  // An odd number of words apart, to spread the banks.
};

// The host reserves this much for each warp.
constexpr u32 WORKSPACE_BYTES = 3488;
static_assert(sizeof(Workspace) == WORKSPACE_BYTES);

// Sorts the rows by one output's label into `order`. Returns the row that comes to this lane.
DEVICE u32 sort_by_label(u8* order, u32 n_rows, u32 label) {
  const u32 key = lane_index() < n_rows ? label * WARP_SIZE + lane_index() : NO_LABEL;
  u32 place = 0;
  for (u32 other = 0; other < n_rows; ++other) place += __shfl_sync(ALL_LANES, key, other) < key;
  if (lane_index() < n_rows) order[place] = u8(lane_index());
  __syncwarp();
  return order[min(lane_index(), n_rows - 1)];
}

// A lane per row fills in `work.rows` for one output. Returns the node's own sums.
DEVICE SplitSums describe_rows(Workspace& work, Span span, u32 output,
                               const Entry* __restrict__ entries,
                               const u32* __restrict__ scaled_targets,
                               const u32* __restrict__ log_table, const Rules& rules) {
  const u32 n_rows = span.end - span.begin;
  const bool has_row = lane_index() < n_rows;
  u32 position = span.begin + min(lane_index(), n_rows - 1);
  const auto target = [&] { return target_at(scaled_targets, position, output, rules); };
  if (has_scattered_classes(rules))
    position = span.begin + sort_by_label(work.order, n_rows, target());
  const Entry entry = entries[position];
  TinyRow row = {has_row ? weight_of(entry, rules) : 0, 0};
  SplitSums node;
  if (REGRESSION) {
    row.value = target();
    node.left_weight = warp_sum(row.weight);
    node.left_sum = warp_sum(u64(row.weight) * row.value);
  } else {
    const u32 weight_so_far = warp_running_sum(row.weight);
    const u32 label = has_scattered_classes(rules) ? target() : label_of(entry, rules);
    const bool next_differs = __shfl_down_sync(ALL_LANES, label, 1) != label;
    u32 class_ends =
        __ballot_sync(ALL_LANES, has_row && (next_differs || lane_index() == n_rows - 1));
    for (; class_ends != 0; class_ends &= class_ends - 1) {
      const u32 last = first_lane(class_ends);
      const u32 total = __shfl_sync(ALL_LANES, weight_so_far, last) - node.left_weight;
      node.add_class(total, total, log_table);
      if (lane_index() == last) row.value = total;
    }
  }
  work.rows[lane_index()] = row;
  return node;
}

// Lists the trials of the features that the lanes hold. Returns how many there are.
DEVICE u32 list_trials(Trial* trials, CodeRange range, u32 feature, u64 key, const Rules& rules) {
  const u32 varying = __ballot_sync(ALL_LANES, range.varies());
  const u32 with_missing = __ballot_sync(ALL_LANES, range.varies() && range.has_missing);
  if (range.varies()) {
    const Bucketing bucketing = GENERAL ? bucket_or_cut(range.low, range.high, feature, key, rules)
                                        : bucket_range(range.low, range.high);
    Trial trial = {bucketing, u8(lane_index()), 0, i8(GENERAL ? trend_of(feature, rules) : 0)};
    trials[rank_among(varying)] = trial;
    trial.missing_left = 1;
    if (range.has_missing) trials[__popc(varying) + rank_among(with_missing)] = trial;
  }
  return __popc(varying) + __popc(with_missing);
}

// The score of a trial's codes up to `cut` going left, for the output in `work.rows`.
DEVICE float score_cut(const Workspace& work, Trial trial, u32 cut, u32 n_rows,
                       const Scorer& scorer, const u32* __restrict__ log_table,
                       const Rules& rules) {
  const u16* codes = work.codes[trial.lane];
  // The missing code is above `high`. Counting from there, with wrap-around, puts it first.
  const u32 origin = trial.missing_left ? trial.bucketing.high + 1 : 0;
  SplitSums sums;
  u32 n_left = 0;
  u32 class_left = 0;
  for (u32 i = 0; i < n_rows; ++i) {
    const TinyRow row = work.rows[i];
    const bool left =
        codes[has_scattered_classes(rules) ? work.order[i] : i] - origin <= cut - origin;
    const u32 weight = left ? row.weight : 0;
    n_left += left;
    if (REGRESSION) {
      sums.left_weight += weight;
      sums.left_sum += u64(weight) * row.value;
    } else {
      class_left += weight;
      if (row.value != 0) {
        sums.add_class(class_left, row.value, log_table);
        class_left = 0;
      }
    }
  }
  if (min(n_left, n_rows - n_left) < rules.min_samples_leaf) return FORBIDDEN;
  return scorer.score(sums, trial.trend);
}

// The block needs a Workspace of shared memory for each warp.
KERNEL(256)
search_tiny(Rules rules, const Code* __restrict__ codes, const u32* __restrict__ n_codes,
            const u32* __restrict__ log_table, const u64* __restrict__ entries,
            const u32* __restrict__ scaled_targets, const Node* __restrict__ nodes,
            Search* searches, const u32* __restrict__ queue, const u32* __restrict__ tried,
            u32 n_queued) {
  DYNAMIC_SHARED(Workspace, workspaces);
  if (warp_in_grid() >= n_queued) return;
  Workspace& work = workspaces[warp_in_block()];
  Search& search = searches[queue[warp_in_grid()]];
  const Node& node = nodes[queue[warp_in_grid()]];
  const Span rows = rows_of(node);
  const Span slots = slots_of(search);
  const u32 n_rows = rows.end - rows.begin;
  // Divides by n_rows with a multiplication, exactly for the at most 2,048 pairs.
  const u32 reciprocal = divide_up(1u << 16, n_rows);
  const auto describe_output = [&](u32 output) {
    __syncwarp();
    const SplitSums node =
        describe_rows(work, rows, output, entries, scaled_targets, log_table, rules);
    __syncwarp();
    return Scorer(node, search.min_leaf_weight, log_table);
  };
  Scorer scorer = describe_output(0);

  u64 best = 0;
  for (u32 first_slot = slots.begin; first_slot < slots.end; first_slot += WARP_SIZE) {
    const u32 slot = first_slot + lane_index();
    u32 feature = 0;
    CodeRange range;
    if (slot < slots.end) {
      feature = feature_at(slot, tried, search, rules);
      const u32 missing_code = n_codes[feature];
      gather_codes<GENERAL>(entries, rows, 1, codes, slot, feature, rules,
                            [&](u32 position, Entry, u32 code) {
                              work.codes[lane_index()][position - rows.begin] = u16(code);
                              range.add(code, missing_code);
                            });
    }
    const u32 n_pairs = list_trials(work.trials, range, feature, search.key, rules) * n_rows;
    __syncwarp();

    for (u32 first_pair = 0; first_pair < n_pairs; first_pair += WARP_SIZE) {
      const u32 pair = min(first_pair + lane_index(), n_pairs - 1);  // Spare lanes repeat the last.
      const u32 trial_index = pair * reciprocal >> 16;
      const Trial trial = work.trials[trial_index];
      const u32 code = work.codes[trial.lane][pair - trial_index * n_rows];
      const u32 cut = trial.bucketing.last_code(trial.bucketing.bucket(code));
      bool allowed = code <= trial.bucketing.high;
      float total = 0;
      for (u32 output = 0; output < n_outputs(rules); ++output) {
        if (n_outputs(rules) > 1) scorer = describe_output(output);
        const float score = score_cut(work, trial, cut, n_rows, scorer, log_table, rules);
        allowed &= score >= 0;
        total += score;
      }
      if (allowed)
        best = max(best, pack({total, first_slot + trial.lane, cut, trial.missing_left != 0}));
    }
    __syncwarp();
  }
  offer(&search.best, best);
}
