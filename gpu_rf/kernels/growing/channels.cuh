// Steps through a node's channels: its classes, or a regression's outputs. The histogram kernels
// count one at a time, so that shared memory does not limit their number.
#pragma once
#include "growing/batch.cuh"
#include "growing/criteria.cuh"

DEVICE u32 n_outputs(const Rules& rules) { return GENERAL ? rules.n_outputs : 1; }

// Rows are sorted by one target, so with several outputs their classes do not come in runs.
DEVICE bool has_scattered_classes(const Rules& rules) {
  return !REGRESSION && n_outputs(rules) > 1;
}

// An entry's target, as the integer that scale_targets wrote.
DEVICE u32 target_at(const u32* __restrict__ scaled_targets, u32 position, u32 output,
                     const Rules& rules) {
  return scaled_targets[u64(position) * n_outputs(rules) + output];
}

// One class of one output, or one output of a regression.
struct Channel {
  Span rows;  // holds all its rows, and others too if `is_scattered`
  u32 output;
  u32 label;
  bool is_scattered;
  bool ends_output;

  DEVICE bool holds(u32 position, const u32* __restrict__ scaled_targets,
                    const Rules& rules) const {
    return !is_scattered || target_at(scaled_targets, position, output, rules) == label;
  }
};

// Calls visit(channel) in ascending order. The whole warp calls this.
template <typename Visit>
DEVICE void for_each_channel(const Entry* __restrict__ entries,
                             const u32* __restrict__ scaled_targets, Span rows, const Rules& rules,
                             Visit visit) {
  Channel channel = {rows, 0, 0, has_scattered_classes(rules), true};
#pragma unroll 1
  while (channel.output < n_outputs(rules)) {
    u32 next_label = 0;
    if (channel.is_scattered) {
      next_label = label_above(channel.label, rows, [&](u32 position) {
        return target_at(scaled_targets, position, channel.output, rules);
      });
      channel.ends_output = next_label == NO_LABEL;
    } else if (!REGRESSION) {
      channel.label = label_of(entries[channel.rows.begin], rules);
      channel.rows.end = class_end(entries, channel.rows, rules);
      channel.ends_output = channel.rows.end == rows.end;
    }
    visit(channel);
    channel.output += channel.ends_output;
    channel.label = channel.ends_output ? 0 : next_label;
    if (!REGRESSION && !channel.is_scattered) channel.rows = {channel.rows.end, rows.end};
  }
}
