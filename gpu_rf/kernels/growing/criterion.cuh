// The split criteria. core/criteria.py reads them from here.
#pragma once
#include "primitives/common.cuh"

// Traits. Code that serves several criteria asks for one of these, and never compares numbers.
constexpr u32 IS_REGRESSION = 1 << 8;  // It sums targets, not the weights of classes.
constexpr u32 IS_CENTRED = 1 << 9;     // Its targets count from the node's least.
constexpr u32 USES_LOG_TABLE = 1 << 10;

// Each is a number of its own, and its traits.
constexpr u32 TWO_CLASS_GINI = 0;
constexpr u32 GINI = 1;
constexpr u32 ENTROPY = 2 | USES_LOG_TABLE;
constexpr u32 VARIANCE = 3 | IS_REGRESSION | IS_CENTRED;
constexpr u32 POISSON = 4 | IS_REGRESSION;
