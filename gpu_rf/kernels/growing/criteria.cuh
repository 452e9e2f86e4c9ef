// The score of a candidate, for the CRITERION compiled in. The twin of
// backends/numpy/growing/criteria.py.
//
// GENERAL adds several outputs, categories, monotonic constraints and random thresholds, which the
// plain variant then does not pay for.

// variant CRITERION: TWO_CLASS_GINI GINI ENTROPY VARIANCE POISSON
// variant GENERAL: 0 1
#pragma once
#include "growing/candidates.cuh"
#include "primitives/logarithm.cuh"

constexpr bool REGRESSION = CRITERION & IS_REGRESSION;
// The score of a candidate that the rules forbid.
constexpr float FORBIDDEN = -1;
constexpr u32 LOG_TABLE_BITS = 13;
// Up to this weight, Gini's numerator is below 2^53, and integers give float64's result.
constexpr u32 EXACT_GINI_WEIGHT = 8192;

// n * log2(n) in fixed point.
DEVICE u64 n_log_n(u32 n, const u32* __restrict__ log_table) {
  if (n >> LOG_TABLE_BITS == 0) return u64(n) * log_table[n];
  const u32 shift = 32 - __clz(i32(n >> LOG_TABLE_BITS));
  const u32 index = n >> shift;
  const u32 rise = log_table[index + 1] - log_table[index];
  const u32 between = u32(u64(rise) * (n - (index << shift)) >> shift);
  return u64(n) * ((shift << LOG_FRACTION_BITS) + log_table[index] + between);
}

// All that a score needs to know of one candidate. With every row on the left, it describes the
// node itself. What a criterion does not use, the compiler drops.
struct SplitSums {
  u32 left_weight = 0;
  u64 left_sum = 0;   // of targets, of class 1's weight, of squares or of n log n
  u64 right_sum = 0;  // of squares; or for entropy, the last class's weight on the left

  // Classes come in ascending order, each with its weight on the left and in the node.
  DEVICE void add_class(u32 left, u32 total, const u32* __restrict__ log_table) {
    const u32 right = total - left;
    left_weight += left;
    if (CRITERION == TWO_CLASS_GINI) {
      left_sum = left;
    } else if (CRITERION == GINI) {
      left_sum += u64(left) * left;
      right_sum += u64(right) * right;
    } else if (CRITERION == ENTROPY) {
      left_sum += n_log_n(left, log_table) + n_log_n(right, log_table);
      right_sum = left;
    }
  }
};

// Scores the candidates of one node, for one output.
class Scorer {
 public:
  DEVICE Scorer(const SplitSums& node, u32 min_leaf_weight, const u32* __restrict__ log_table)
      : log_table_(log_table),
        min_leaf_weight_(min_leaf_weight),
        weight_(node.left_weight),
        sum_(node.left_sum),
        class_one_(class_one_of(node)) {
    if (CRITERION == ENTROPY) sum_ = n_log_n(weight_, log_table) - sum_;
    if (REGRESSION) {
      mean_ = u32(sum_ / weight_);
      mean_fraction_ = u32(((sum_ - u64(mean_) * weight_) << 32) / weight_);
    }
  }

  // Zero or more, or FORBIDDEN. `trend` is the feature's monotonic constraint.
  DEVICE float score(const SplitSums& sums, i32 trend) const {
    const u32 left = sums.left_weight;
    const u32 right = weight_ - left;
    if (min(left, right) < min_leaf_weight_) return FORBIDDEN;
    if (GENERAL && left_excess(sums) * trend > 0) return FORBIDDEN;
    if (CRITERION == POISSON) return poisson_score(sums.left_sum, left, right);
    if (CRITERION == ENTROPY) {
      const u64 children = n_log_n(left, log_table_) + n_log_n(right, log_table_) - sums.left_sum;
      return float(max(i64(sum_ - children), i64(0)));
    }
    const float excess = float(left_excess(sums));
    const float numerator = CRITERION == GINI ? gini_numerator(sums, left, right) : excess * excess;
    return numerator / (float(left) * float(right));
  }

 private:
  DEVICE static u32 class_one_of(const SplitSums& sums) {
    return u32(CRITERION == ENTROPY ? sums.right_sum : sums.left_sum);
  }

  // Has the sign of the left side's mean less the node's. It needs two classes, or none.
  DEVICE i64 left_excess(const SplitSums& sums) const {
    const u32 left = sums.left_weight;
    if (REGRESSION) return i64(sums.left_sum - u64(mean_) * left - __umulhi(mean_fraction_, left));
    return CRITERION == GINI ? 0 : i64(u64(class_one_of(sums)) * weight_ - u64(class_one_) * left);
  }

  DEVICE float gini_numerator(const SplitSums& sums, u32 left, u32 right) const {
    if (weight_ <= EXACT_GINI_WEIGHT) {
      const u64 children = u64(u32(sums.left_sum)) * right + u64(u32(sums.right_sum)) * left;
      return float(children * weight_ - u64(u32(sum_)) * (left * right));
    }
    const double children = double(sums.left_sum) * right + double(sums.right_sum) * left;
    const double excess = weight_ * children - double(sum_) * (double(left) * right);
    return excess > 0 ? float(excess) : 0.0f;
  }

  DEVICE float poisson_score(u64 left_sum, u32 left, u32 right) const {
    if (sum_ == 0) return 0;
    if (left_sum == 0 || left_sum == sum_) return FORBIDDEN;
    const double mean = double(sum_) / weight_;
    const auto term = [&](double sum, u32 weight) {
      return sum * portable_log(sum / weight / mean);
    };
    const double score = term(double(left_sum), left) + term(double(sum_ - left_sum), right);
    return score >= 0x1p-60 ? float(score) : 0.0f;
  }

  const u32* log_table_;
  u32 min_leaf_weight_;
  u32 weight_;
  u64 sum_;
  u32 class_one_;
  u32 mean_ = 0;
  u32 mean_fraction_ = 0;
};
