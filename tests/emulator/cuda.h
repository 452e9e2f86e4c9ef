// CUDA's language and intrinsics for g++. Like NVRTC, it includes no standard header, and it offers
// each function only for the types that CUDA does.
#pragma once
#include "runtime.h"

#define __global__ __attribute__((noinline))
#define __device__
#define __host__
#define __constant__ const
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(condition) ((condition) ? void() : __builtin_unreachable())
// One block runs at a time, so a library's zero-initialised statics are its shared memory.
#define __shared__ __attribute__((used)) static
#define DYNAMIC_SHARED(type, name) type* const name = static_cast<type*>(emulator_dynamic_shared())

typedef decltype(sizeof 0) size_t;

struct uint3 {
  unsigned x, y, z;
};
#define threadIdx (uint3{emulator_thread_index(), 0, 0})
#define blockIdx (uint3{emulator_block_index(), 0, 0})
#define blockDim (uint3{emulator_block_size(), 1, 1})
#define gridDim (uint3{emulator_grid_size(), 1, 1})
constexpr int warpSize = 32;

// Vector types

#define VECTORS(name, T)                                                        \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(uchar, unsigned char)
VECTORS(ushort, unsigned short)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(longlong, long long)
VECTORS(ulonglong, unsigned long long)
VECTORS(float, float)
VECTORS(double, double)
#undef VECTORS

// Barriers and warp intrinsics

#define LINE unsigned line = __builtin_LINE()

namespace emulator {

template <typename T>
inline Word to_word(T value) {
  if constexpr (sizeof(T) == 4)
    return __builtin_bit_cast(unsigned, value);
  else
    return __builtin_bit_cast(Word, value);
}

template <typename T>
inline T shuffle(unsigned mask, T value, unsigned source, unsigned line) {
  const Word word = emulator_wait(SHUFFLE, mask, to_word(value), source, line);
  if constexpr (sizeof(T) == 4)
    return __builtin_bit_cast(T, unsigned(word));
  else
    return __builtin_bit_cast(T, word);
}

inline unsigned lane() { return emulator_thread_index() % 32; }

}  // namespace emulator

inline int __syncthreads_count(int predicate, LINE) {
  return emulator_wait(emulator::SYNC_BLOCK, 0, predicate != 0, 0, line);
}
inline void __syncthreads(LINE) { __syncthreads_count(0, line); }
inline int __syncthreads_or(int predicate, LINE) {
  return __syncthreads_count(predicate, line) > 0;
}
inline int __syncthreads_and(int predicate, LINE) { return !__syncthreads_or(!predicate, line); }
inline void __syncwarp(unsigned mask = ~0u, LINE) {
  emulator_wait(emulator::SYNC_WARP, mask, 0, 0, line);
}
inline void __threadfence() {}
inline void __threadfence_block() {}

inline unsigned __ballot_sync(unsigned mask, int predicate, LINE) {
  return emulator_wait(emulator::BALLOT, mask, predicate != 0, 0, line);
}
inline int __any_sync(unsigned mask, int predicate, LINE) {
  return __ballot_sync(mask, predicate, line) != 0;
}
inline int __all_sync(unsigned mask, int predicate, LINE) {
  return __ballot_sync(mask, predicate, line) == mask;
}

#define EXCHANGES(T)                                                                           \
  inline T __shfl_sync(unsigned mask, T value, int source, int width = 32, LINE) {             \
    const unsigned first = emulator::lane() & -width;                                          \
    return emulator::shuffle(mask, value, first | (source & (width - 1)), line);               \
  }                                                                                            \
  inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, LINE) {      \
    const unsigned lane = emulator::lane(), step = delta % 32;                                 \
    return emulator::shuffle(mask, value, lane % width >= step ? lane - step : lane, line);    \
  }                                                                                            \
  inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, LINE) {    \
    const unsigned lane = emulator::lane(), other = lane + delta % 32;                         \
    return emulator::shuffle(mask, value, other <= (lane | (width - 1)) ? other : lane, line); \
  }                                                                                            \
  inline T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, LINE) {           \
    const unsigned lane = emulator::lane(), other = lane ^ (flip & 31);                        \
    return emulator::shuffle(mask, value, other <= (lane | (width - 1)) ? other : lane, line); \
  }                                                                                            \
  inline unsigned __match_any_sync(unsigned mask, T value, LINE) {                             \
    return emulator_wait(emulator::MATCH, mask, emulator::to_word(value), 0, line);            \
  }
EXCHANGES(int)
EXCHANGES(unsigned)
EXCHANGES(long)
EXCHANGES(unsigned long)
EXCHANGES(long long)
EXCHANGES(unsigned long long)
EXCHANGES(float)
EXCHANGES(double)
#undef EXCHANGES

#if __CUDA_ARCH__ >= 800
#define REDUCTION(name, operation, T)                                                        \
  inline T __reduce_##name##_sync(unsigned mask, T value, LINE) {                            \
    return emulator_wait(emulator::operation, mask, static_cast<long long>(value), 0, line); \
  }
REDUCTION(add, REDUCE_ADD, int)
REDUCTION(add, REDUCE_ADD, unsigned)
REDUCTION(min, REDUCE_MIN, int)
REDUCTION(min, REDUCE_MIN, unsigned)
REDUCTION(max, REDUCE_MAX, int)
REDUCTION(max, REDUCE_MAX, unsigned)
REDUCTION(or, REDUCE_OR, unsigned)
REDUCTION(and, REDUCE_AND, unsigned)
#undef REDUCTION
#endif
#undef LINE

// Atomics. A thread runs undisturbed between two waits, so plain code serves. It is hidden from the
// instrumentation, which would report a plain read and write.

namespace emulator {

template <typename T, typename Update>
__attribute__((no_sanitize("thread"))) T update_unseen(T* address, Update update) {
  const T old = *address;
  *address = update(old);
  return old;
}

}  // namespace emulator

// Always inlined, so that a fault names the caller's line.
#define ATOMIC_FUNCTION(name, T, updated, ...)                                           \
  __attribute__((always_inline)) inline T atomic##name(T* address, __VA_ARGS__) {        \
    emulator_check_atomic(address, sizeof(T));                                           \
    return emulator::update_unseen(                                                      \
        address, [=](T old) __attribute__((no_sanitize("thread"))) { return updated; }); \
  }
#define ATOMIC(name, T, updated) ATOMIC_FUNCTION(name, T, updated, T value)
#define INTEGER_ATOMICS(T)                  \
  ATOMIC(Min, T, value < old ? value : old) \
  ATOMIC(Max, T, value > old ? value : old) \
  ATOMIC(Or, T, old | value)                \
  ATOMIC(And, T, old& value)                \
  ATOMIC(Xor, T, old ^ value)
#define ATOMIC_CAS(T) ATOMIC_FUNCTION(CAS, T, old == expected ? value : old, T expected, T value)
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(long long)
INTEGER_ATOMICS(unsigned long long)
ATOMIC(Add, int, unsigned(old) + value)
ATOMIC(Add, unsigned, old + value)
ATOMIC(Add, unsigned long long, old + value)
ATOMIC(Add, float, old + value)
ATOMIC(Add, double, old + value)
ATOMIC(Sub, int, unsigned(old) - value)
ATOMIC(Sub, unsigned, old - value)
ATOMIC(Exch, int, value)
ATOMIC(Exch, unsigned, value)
ATOMIC(Exch, unsigned long long, value)
ATOMIC(Exch, float, value)
ATOMIC_CAS(int)
ATOMIC_CAS(unsigned)
ATOMIC_CAS(unsigned long long)
ATOMIC_CAS(unsigned short)
#undef ATOMIC
#undef ATOMIC_FUNCTION
#undef ATOMIC_CAS
#undef INTEGER_ATOMICS

// Loads and stores with a cache hint

// clang-format off
template <typename T> inline T __ldg(const T* address) { return *address; }
template <typename T> inline T __ldca(const T* address) { return *address; }
template <typename T> inline T __ldcg(const T* address) { return *address; }
template <typename T> inline T __ldcs(const T* address) { return *address; }
template <typename T, typename V> inline void __stcg(T* address, V value) { *address = value; }
template <typename T, typename V> inline void __stcs(T* address, V value) { *address = value; }
// clang-format on

// Integers

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __mulhi(int a, int b) { return static_cast<long long>(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return emulator::Word(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (emulator::Word(high) << 32 | low) << shift % 32 >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (emulator::Word(high) << 32 | low) >> shift % 32;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const emulator::Word bytes = emulator::Word(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
inline int abs(int x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
inline long long llabs(long long x) { return abs(x); }

#define MIN_MAX(Result, A, B)                                           \
  inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; } \
  inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define SIGNED_AND_UNSIGNED(T)                \
  MIN_MAX(T, T, T)                            \
  MIN_MAX(unsigned T, unsigned T, unsigned T) \
  MIN_MAX(unsigned T, T, unsigned T)          \
  MIN_MAX(unsigned T, unsigned T, T)
SIGNED_AND_UNSIGNED(int)
SIGNED_AND_UNSIGNED(long)
SIGNED_AND_UNSIGNED(long long)
#undef SIGNED_AND_UNSIGNED
#undef MIN_MAX

// Floating point. Only what rounds the same everywhere is here: no log or exp.

#define UNARY(name)                                                \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
UNARY(fabs)
UNARY(sqrt)
UNARY(floor)
UNARY(ceil)
UNARY(trunc)
UNARY(rint)
#undef UNARY

#define FLOATING(T, f, prefix)                                             \
  inline T fmin##f(T a, T b) { return a < b || b != b ? a : b; }           \
  inline T fmax##f(T a, T b) { return a > b || b != b ? a : b; }           \
  inline T min(T a, T b) { return fmin##f(a, b); }                         \
  inline T max(T a, T b) { return fmax##f(a, b); }                         \
  inline T abs(T x) { return fabs(x); }                                    \
  inline T fma##f(T a, T b, T c) { return __builtin_fma##f(a, b, c); }     \
  inline T copysign##f(T a, T b) { return __builtin_copysign##f(a, b); }   \
  inline T nextafter##f(T a, T b) { return __builtin_nextafter##f(a, b); } \
  inline T ldexp##f(T x, int n) { return __builtin_ldexp##f(x, n); }       \
  inline T scalbn##f(T x, int n) { return __builtin_ldexp##f(x, n); }      \
  inline T frexp##f(T x, int* n) { return __builtin_frexp##f(x, n); }      \
  inline int ilogb##f(T x) { return __builtin_ilogb##f(x); }               \
  inline bool isnan(T x) { return __builtin_isnan(x); }                    \
  inline bool isinf(T x) { return __builtin_isinf(x); }                    \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }              \
  inline bool signbit(T x) { return __builtin_signbit(x); }                \
  inline T prefix##add_rn(T a, T b) { return a + b; }                      \
  inline T prefix##sub_rn(T a, T b) { return a - b; }                      \
  inline T prefix##mul_rn(T a, T b) { return a * b; }                      \
  inline T prefix##div_rn(T a, T b) { return a / b; }                      \
  inline T prefix##rcp_rn(T x) { return 1 / x; }                           \
  inline T prefix##sqrt_rn(T x) { return sqrt(x); }                        \
  inline T __fma##f##_rn(T a, T b, T c) { return fma##f(a, b, c); }
FLOATING(float, f, __f)
FLOATING(double, , __d)
#undef FLOATING

#define BIT_CAST(name, From, To) \
  inline To name(From x) { return __builtin_bit_cast(To, x); }
BIT_CAST(__float_as_int, float, int)
BIT_CAST(__float_as_uint, float, unsigned)
BIT_CAST(__int_as_float, int, float)
BIT_CAST(__uint_as_float, unsigned, float)
BIT_CAST(__double_as_longlong, double, long long)
BIT_CAST(__longlong_as_double, long long, double)
#undef BIT_CAST
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(emulator::Word(high) << 32 | unsigned(low));
}

namespace emulator {

// A GPU's conversion saturates. What it makes of NaN depends on the types, so here that is junk.
template <typename Integer, typename Float>
inline Integer saturate(Float whole) {
  constexpr bool is_signed = Integer(-1) < 0;
  constexpr Integer highest = ~0ull >> (64 - 8 * sizeof(Integer) + is_signed), lowest = ~highest;
  if (whole != whole) return highest / 3;
  return whole >= Float(highest) ? highest : whole <= Float(lowest) ? lowest : Integer(whole);
}

// The nearest value on one side. A long double holds every source type exactly.
template <typename Float>
inline Float round_toward(long double exact, bool up) {
  const Float nearest = exact;
  if (up ? nearest >= exact : nearest <= exact) return nearest;
  const Float limit = up ? __builtin_inf() : -__builtin_inf();
  if constexpr (sizeof(Float) == 4)
    return nextafterf(nearest, limit);
  else
    return nextafter(nearest, limit);
}

// A subnormal float32 becomes a zero of its sign.
inline float flush(float x) { return fabsf(x) < __FLT_MIN__ ? copysignf(0, x) : x; }

}  // namespace emulator

#define TO_INTEGER(F, name, I)                                                  \
  inline I __##F##2##name##_rn(F x) { return emulator::saturate<I>(rint(x)); }  \
  inline I __##F##2##name##_rz(F x) { return emulator::saturate<I>(trunc(x)); } \
  inline I __##F##2##name##_rd(F x) { return emulator::saturate<I>(floor(x)); } \
  inline I __##F##2##name##_ru(F x) { return emulator::saturate<I>(ceil(x)); }
#define TO_FLOAT(F, name, I)                                                        \
  inline F __##name##2##F##_rn(I x) { return x; }                                   \
  inline F __##name##2##F##_rd(I x) { return emulator::round_toward<F>(x, false); } \
  inline F __##name##2##F##_ru(I x) { return emulator::round_toward<F>(x, true); }  \
  inline F __##name##2##F##_rz(I x) { return emulator::round_toward<F>(x, x < 0); }
#define CONVERSIONS(name, I) \
  TO_INTEGER(float, name, I) \
  TO_INTEGER(double, name, I) TO_FLOAT(float, name, I) TO_FLOAT(double, name, I)
CONVERSIONS(int, int)
CONVERSIONS(uint, unsigned)
CONVERSIONS(ll, long long)
CONVERSIONS(ull, unsigned long long)
#undef CONVERSIONS
#undef TO_FLOAT
#undef TO_INTEGER
inline long long llrint(double x) { return __double2ll_rn(x); }
inline long long llrintf(float x) { return __float2ll_rn(x); }
inline float __double2float_rn(double x) { return x; }
inline float __double2float_rd(double x) {
  return emulator::flush(emulator::round_toward<float>(x, false));
}
inline float __double2float_ru(double x) {
  return emulator::flush(emulator::round_toward<float>(x, true));
}
inline float __double2float_rz(double x) {
  return x < 0 ? __double2float_ru(x) : __double2float_rd(x);
}

inline void* memcpy(void* target, const void* source, size_t n_bytes) {
  return __builtin_memcpy(target, source, n_bytes);
}

// The entry to a kernel

namespace emulator {

// Becomes whichever parameter it is passed for. The launcher must agree on that parameter's size.
template <size_t n_bytes>
struct Argument {
  const char* bytes;

  template <typename T>
  __attribute__((no_sanitize("thread"))) operator T() const {
    static_assert(sizeof(T) == n_bytes, "the launcher has the wrong size for a parameter");
    T value;
    __builtin_memcpy(&value, bytes, n_bytes);
    return value;
  }
};

}  // namespace emulator
