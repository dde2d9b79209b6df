// The inner loop of aggregation: sum[f] = Σ weight[e] · x[column[e], f], accumulated in registers.
#pragma once

#include <algorithm>

#include "simd.h"

namespace graphuq {

// A row's first line is requested this many edges early; asking for the rest as well gains nothing. The
// list runs on across segments, so requests keep flowing while a short segment's end is mispredicted.
constexpr int kPrefetchEdges = 16;

// Edges in consecutive segments, with `Sums` weights each, for as many sums over one read of x.
template <class T, int Sums>
struct EdgeList {
  const int32_t* columns;
  const T* weights[Sums];
  const int32_t* ends;  // of each segment
  int segments;
  bool prefetch;  // if so, kPrefetchEdges more columns can be read past the last segment

  int length(int segment) const { return ends[segment] - (segment ? ends[segment - 1] : 0); }
};

// One tile of `Vectors` vectors, of which a `Ragged` last one holds `last_lanes` columns.
template <int Vectors, bool Ragged, class T, int Sums, class X, class Emit>
__attribute__((noinline)) void gather_tile(const EdgeList<T, Sums> list, const X* x, int64_t stride,
                                           int64_t first, int last_lanes, const Emit emit) {
  // Narrow tiles take edges in pairs, or each multiply-add would wait for the one before.
  constexpr int kChains = Vectors * Sums <= 2 ? 2 : 1;
  x += first;
  int64_t edge = 0;
  for (int segment = 0; segment < list.segments; ++segment) {
    Vec<T> sums[kChains][Vectors][Sums] = {};
    const auto add = [&](int chain) __attribute__((always_inline)) {
      if (list.prefetch) __builtin_prefetch(x + list.columns[edge + kPrefetchEdges] * stride);
      const X* row = x + list.columns[edge] * stride;
#pragma GCC unroll 16
      for (int vector = 0; vector < Vectors; ++vector) {
        const X* from = row + vector * kLanes;
        const Vec<T> values = Ragged && vector == Vectors - 1 ? load(from, last_lanes) : load(from);
        for (int sum = 0; sum < Sums; ++sum) {
          Vec<T>& total = sums[chain][vector][sum];
          total = multiply_add(splat(list.weights[sum][edge]), values, total);
        }
      }
      ++edge;
    };
    for (const int64_t end = list.ends[segment]; edge < end;) {
      add(0);
      if (kChains > 1 && edge < end) add(kChains - 1);
    }

#pragma GCC unroll 16
    for (int vector = 0; vector < Vectors; ++vector) {
      Vec<T>* totals = sums[0][vector];
      for (int sum = 0; kChains > 1 && sum < Sums; ++sum) totals[sum] += sums[kChains - 1][vector][sum];
      emit(segment, first + vector * kLanes, totals, Ragged && vector == Vectors - 1 ? last_lanes : kLanes);
    }
  }
}

// Calls emit(segment, column, sums[Sums], lanes) for each segment and vector of the columns [begin, end).
template <class T, int Sums, class X, class Emit>
void gather(const EdgeList<T, Sums>& list, const X* x, int64_t stride, int64_t begin, int64_t end,
            const Emit& emit) {
  for_each_tile<T, std::min(8, kRegisters / 2 / Sums)>(
      begin, end, [&](auto vectors, int64_t first, int last_lanes) {
        if (last_lanes < kLanes) {
          gather_tile<vectors(), true>(list, x, stride, first, last_lanes, emit);
        } else {
          gather_tile<vectors(), false>(list, x, stride, first, kLanes, emit);
        }
      });
}

}  // namespace graphuq
