"""The largest problem that a fit takes. docs/estimators.md lists these for users."""

# A tree's total weight must fit a signed 32-bit sum, and a feature's slot 20 bits of a split key.
MAX_ROWS = MAX_DRAWS = 2**31 - 1
MAX_FEATURES = 2**20
# A label and a draw count share 32 bits.
MAX_CLASSES = 2**16 - 1
MAX_DRAWS_PER_ROW = 10_000
# Gains are squares of targets times weights, in float64.
MAX_TARGET = 1e140
# A categorical feature's levels each take a code, and missing values one more.
MAX_LEVELS = 2**16 - 1
