// The members that most often share a leaf with a row. The twin of
// backends/numpy/analysis/neighbours.py.
//
// A block owns one row at a time, and its own part of `strands` and `candidates`. It sweeps the
// members in ascending tiles, skipping empty stretches, and counts a tile's shared leaves in shared
// memory. A thread owns some strands. So memory does not depend on the size of a leaf.
#include "analysis/leaf_index.cuh"
#include "primitives/warp.cuh"

constexpr u32 NO_MEMBER = 0xffffffffu;

// A thread's cursor over every 2^strand_bits-th member of a leaf, so that neighbouring threads read
// neighbouring members.
struct Strand {
  u64 place;
  u32 n_left;  // the leaf's members from `place` on
  u32 member;  // the one at `place`
};

// Passed by value.
struct SweepPlan {
  u64 n_candidates;  // room for `most_listed`, and for a tile more
  u32 most_listed;
  u32 n_nearest;
  u32 member_bits;
  u32 key_bits;
  u32 strand_bits;
  u32 tile_members;
};

// Calls `visit` with each of the strand's members below `end`. Returns what is left of it.
template <typename Visit>
DEVICE Strand follow(Strand strand, const u32* __restrict__ members, u32 step, u32 end,
                     Visit visit) {
  while (strand.member < end) {
    const u32 member = strand.member;
    strand.place += step, strand.n_left -= min(step, strand.n_left);
    strand.member = strand.n_left ? members[strand.place] : NO_MEMBER;
    visit(member);
  }
  return strand;
}

// Cuts the list down to its `n_nearest` greatest keys, which also go to `nearest`. Returns a floor
// that no other key reaches. The whole block calls it.
DEVICE u64 keep_nearest(const SweepPlan& plan, u64* listed, u32 n_keys, u32& n_listed,
                        u64* nearest) {
  __shared__ u32 n_reaching[64];
  for (u32 bit = threadIdx.x; bit < 64; bit += blockDim.x) n_reaching[bit] = 0;
  if (threadIdx.x == 0) n_listed = 0;
  __syncthreads();

  // Keys differ, so some floor leaves exactly `n_nearest`. Find it from the top bit down.
  u64 floor = 0;
  for (u32 bit = plan.key_bits, n_kept = n_keys; n_kept > plan.n_nearest && bit-- > 0;) {
    const u64 tried = floor | u64(1) << bit;
    u32 n_own = 0;
    for (u32 i = threadIdx.x; i < n_keys; i += blockDim.x) n_own += listed[i] >= tried;
    n_own = warp_sum(n_own);
    if (lane_index() == 0) atomicAdd(n_reaching + bit, n_own);
    __syncthreads();
    if (n_reaching[bit] >= plan.n_nearest) floor = tried, n_kept = n_reaching[bit];
  }
  for (u32 i = threadIdx.x; i < n_keys; i += blockDim.x) {
    if (listed[i] >= floor) nearest[atomicAdd(&n_listed, 1u)] = listed[i];
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < min(n_keys, plan.n_nearest); i += blockDim.x)
    listed[i] = nearest[i];
  return floor;
}

// Writes keys to zeroed `nearest`, (rows, n_nearest). `LeafIndex.nearest` defines a key.
KERNEL(256)
find_nearest(const void* __restrict__ leaves, const i64* __restrict__ roots, IndexShape shape,
             const u64* __restrict__ starts, const u32* __restrict__ members, SweepPlan plan,
             Strand* __restrict__ strands, u64* candidates, u64* nearest) {
  DYNAMIC_SHARED(u32, counts);
  __shared__ u32 next_member, n_listed;
  const u32 step = 1u << plan.strand_bits, n_strands = shape.n_trees << plan.strand_bits;
  const u32 last_member = u32((u64(1) << plan.member_bits) - 1);
  strands += u64(blockIdx.x) * n_strands, candidates += blockIdx.x * plan.n_candidates;
  for (u32 i = threadIdx.x; i < plan.tile_members; i += blockDim.x) counts[i] = 0;

  for (u64 row = blockIdx.x; row < shape.n_rows; row += gridDim.x) {
    for (u32 i = threadIdx.x; i < n_strands; i += blockDim.x) {
      const u64 node = node_reached(leaves, roots, shape, row, i >> plan.strand_bits);
      const u64 place = starts[node] + (i & (step - 1)), end = max(starts[node + 1], place);
      strands[i] = {place, u32(end - place), place < end ? members[place] : NO_MEMBER};
    }
    if (threadIdx.x == 0) n_listed = 0;
    u64 floor = 0;
    for (u32 first = 0; first != NO_MEMBER;) {
      const u32 end = first + plan.tile_members;
      __syncthreads();
      if (threadIdx.x == 0) next_member = NO_MEMBER;
      for (u32 i = threadIdx.x; i < n_strands; i += blockDim.x) {
        follow(strands[i], members, step, end,
               [&](u32 member) { atomicAdd(counts + (member - first), 1u); });
      }
      __syncthreads();

      // The first thread to come back to a member takes its count, and so clears the tile.
      u32 lowest = NO_MEMBER;
      for (u32 i = threadIdx.x; i < n_strands; i += blockDim.x) {
        Strand strand = strands[i];
        if (strand.member < end) {
          strands[i] = strand = follow(strand, members, step, end, [&](u32 member) {
            const u32 count = atomicExch(counts + (member - first), 0u);
            const u64 key = u64(count) << plan.member_bits | (last_member - member);
            if (count && key >= floor) candidates[atomicAdd(&n_listed, 1u)] = key;
          });
        }
        lowest = min(lowest, strand.member);
      }
      lowest = warp_min(lowest);
      if (lane_index() == 0) atomicMin(&next_member, lowest);
      __syncthreads();

      first = next_member;
      const u32 n_keys = n_listed;
      if (n_keys > plan.most_listed || first == NO_MEMBER) {
        __syncthreads();
        floor = keep_nearest(plan, candidates, n_keys, n_listed, nearest + row * plan.n_nearest);
      }
    }
  }
}
