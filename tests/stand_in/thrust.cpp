// CuPy's wheel has Thrust's sorts and CUB's scan compiled in. Loaded first and globally, these
// functions of the same names take their place, and pass each call on to thrust.py.
#include <stddef.h>
#include <stdint.h>

#include <new>
#include <vector>

using Shape = std::vector<ptrdiff_t>;
struct CUstream_st;

extern "C" {
int (*stand_in_sort)(int type, void* keys, size_t* order, size_t n, intptr_t stream, bool reverse);
int (*stand_in_scan)(int type, void* values, size_t n, CUstream_st* stream);
}

// Cython turns this exception into a MemoryError.
static void check(int status) {
  if (status) throw std::bad_alloc();
}

void thrust_sort(int type, void* keys, size_t*, const Shape& shape, intptr_t stream, void*,
                 bool reverse) {
  check(stand_in_sort(type, keys, nullptr, shape[0], stream, reverse));
}

void thrust_argsort(int type, size_t* order, void* keys, void*, const Shape& shape, intptr_t stream,
                    void*, bool reverse) {
  check(stand_in_sort(type, keys, order, shape[0], stream, reverse));
}

size_t cub_device_scan_get_workspace_size(void*, void*, int n, CUstream_st*, int, int) {
  return 1024 + n / 128;
}

void cub_device_scan(void*, size_t&, void* values, void*, int n, CUstream_st* stream, int,
                     int type) {
  check(stand_in_scan(type, values, n, stream));
}
