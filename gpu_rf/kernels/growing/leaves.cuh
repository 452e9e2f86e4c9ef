// A regressor's leaf, from integer sums. The twin of backends/numpy/growing/leaves.py.
#pragma once
#include "growing/criterion.cuh"
#include "growing/targets.cuh"
#include "primitives/logarithm.cuh"

// A row's loss is at most 2^62. Each half of it, times weights below 2^31 in all, fits a sum.
constexpr u32 HALF_LOSS_BITS = 31;
// In steps, a row's half deviance is below 2^36.
constexpr i32 DEVIANCE_FRACTION_BITS = 25;

// Half the Poisson deviance. The logarithm's floor serves a target of 0.
DEVICE double deviance(double target, double mean) {
  return fmax(target * portable_log(fmax(target / mean, 0x1p-1000)) - (target - mean), 0.0);
}

// One output of a leaf. The whole warp makes it from that output's column of the targets.
class LeafOutput {
 public:
  DEVICE LeafOutput(const Node& leaf, const Entry* entries, const double* column,
                    const Rules& rules)
      : leaf_(leaf), entries_(entries), column_(column), rules_(rules) {
    range_ = rules.n_outputs == 1 ? sorted_range(leaf, entries, column)
                                  : measured_range(rows_of(leaf), entries, column, rules);
    if (is_pure()) return;
    exponent_ = step_exponent(range_.highest - range_.lowest, LEAF_TARGET_BITS);
    u64 sum = 0;
    gather(entries, from_lane(rows_of(leaf)), WARP_SIZE, column, rules.n_outputs,
           [&](u32, Entry entry, double target) {
             sum += u64(weight_of(entry, rules)) * __double2uint_rn(steps_to(target));
           });
    centre_ = double(warp_sum(sum)) / leaf.weight;
  }

  DEVICE bool is_pure() const { return range_.lowest == range_.highest; }

  DEVICE double mean() const {
    return is_pure() ? range_.lowest : range_.lowest + centre_ * power_of_two(exponent_);
  }

  // The whole warp calls this. A loss takes too many registers to have several rows in flight.
  DEVICE double impurity() const {
    if (is_pure()) return 0;
    const Span rows = from_lane(rows_of(leaf_));
    u64 high = 0;
    u64 low = 0;
#pragma unroll 1
    for (u32 position = rows.begin; position < rows.end; position += WARP_SIZE) {
      const Entry entry = entries_[position];
      const u64 loss = u64(__double2ll_rn(loss_of(column_[u64(row_of(entry)) * rules_.n_outputs])));
      high += weight_of(entry, rules_) * (loss >> HALF_LOSS_BITS);
      low += weight_of(entry, rules_) * (loss % (u64(1) << HALF_LOSS_BITS));
    }
    const double high_total = double(warp_sum(high)) * power_of_two(HALF_LOSS_BITS);
    const double total = high_total + double(warp_sum(low));
    const double unit = power_of_two(is_poisson() ? -DEVIANCE_FRACTION_BITS : exponent_);
    return total / leaf_.weight * unit * power_of_two(exponent_);
  }

 private:
  DEVICE bool is_poisson() const { return rules_.criterion == POISSON; }

  DEVICE double steps_to(double target) const {
    return (target - range_.lowest) * power_of_two(-exponent_);
  }

  DEVICE double loss_of(double target) const {
    const double steps = steps_to(target);
    if (!is_poisson()) return (steps - centre_) * (steps - centre_);
    const double origin = range_.lowest * power_of_two(-exponent_);
    return deviance(origin + steps, fmax(origin + centre_, 0x1p-31)) *
           power_of_two(DEVIANCE_FRACTION_BITS);
  }

  const Node& leaf_;
  const Entry* entries_;
  const double* column_;
  const Rules& rules_;
  TargetRange range_;
  i32 exponent_ = 0;   // of a step
  double centre_ = 0;  // the mean, in steps from the least target
};
