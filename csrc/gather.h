// The inner loop of aggregation: sum[f] = Σ weight[e] · x[column[e], f], accumulated in registers.
#pragma once

#include <algorithm>

#include "simd.h"

namespace graphuq {

// Rows are requested up to this many edges early. The list runs on across segments, so requests keep flowing
// while a short segment's end is mispredicted.
constexpr int kPrefetchEdges = 32;

// Where the gathered rows mostly are: in the core's own cache, in the shared one, or in memory.
enum class Reach { kNear, kShared, kFar };

// Requests `Bytes` of the row that an edge further on will read. The hardware fills the gaps, and for a short
// row from memory too late.
template <int Bytes, class X>
GRAPHUQ_INLINE void request_row(Reach reach, const int32_t* columns, const X* x, int64_t stride) {
  if (reach == Reach::kNear) return;
  constexpr bool kIsLong = Bytes > 4 * kLineBytes;
  const char* row = reinterpret_cast<const char*>(x + columns[kPrefetchEdges / (kIsLong ? 2 : 1)] * stride);
#pragma GCC unroll 8
  for (int line = 0; line * kLineBytes < Bytes; ++line)
    if (kIsLong ? line % 4 == 0 : line % 2 == 0 || reach == Reach::kFar)
      __builtin_prefetch(row + line * kLineBytes);
}

// How much of a tile's last vector holds columns.
enum class Last { kWhole, kPart, kHalfAtMost };

template <Last Kind, class X>
GRAPHUQ_INLINE auto load_last(const X* from, int lanes) {
  return Kind == Last::kWhole ? load(from) : Kind == Last::kPart ? load(from, lanes) : load_half(from, lanes);
}

// Edges in consecutive segments, with `Sums` weights each, for as many sums over one read of x.
template <class T, int Sums>
struct EdgeList {
  const int32_t* columns;
  const T* weights[Sums];
  const int32_t* ends;  // of each segment
  int segments;
  Reach reach;  // kPrefetchEdges more columns can be read past the last segment

  int length(int segment) const { return ends[segment] - (segment ? ends[segment - 1] : 0); }

  // Among so many other reads, the hardware loses the stream of the edges themselves.
  GRAPHUQ_INLINE void request_edges(int64_t edge) const {
    constexpr int kAhead = 256;
    __builtin_prefetch(columns + edge + kAhead), __builtin_prefetch(weights[0] + edge + kAhead);
  }
};

// One tile of `Vectors` vectors, of which the last holds `last_lanes` columns.
template <int Vectors, Last Kind, Reach From, class T, int Sums, class X, class Emit>
__attribute__((noinline)) void gather_tile(const EdgeList<T, Sums> list, const X* x, int64_t stride,
                                           int64_t first, int last_lanes, const Emit emit) {
  // Narrow tiles take edges in pairs, or each multiply-add would wait for the one before.
  constexpr int kChains = Vectors * Sums <= 2 ? 2 : 1;
  x += first;
  int64_t edge = 0;
  for (int segment = 0; segment < list.segments; ++segment) {
    Vec<T> sums[kChains][Vectors][Sums] = {};
    const auto add = [&](int chain) __attribute__((always_inline)) {
      if (1 < Vectors && Vectors <= 4) list.request_edges(edge);
      request_row<Vectors * kLanes * sizeof(X)>(From, list.columns + edge, x, stride);
      const X* row = x + list.columns[edge] * stride;
#pragma GCC unroll 16
      for (int vector = 0; vector < Vectors; ++vector) {
        const X* from = row + vector * kLanes;
        const Vec<T> values = vector == Vectors - 1 ? load_last<Kind>(from, last_lanes) : load(from);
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
      emit(segment, first + vector * kLanes, totals,
           Kind != Last::kWhole && vector == Vectors - 1 ? last_lanes : kLanes);
    }
  }
}

// Calls emit(segment, column, sums[Sums], lanes) for each segment and vector of the columns [begin, end).
template <class T, int Sums, class X, class Emit>
void gather(const EdgeList<T, Sums>& list, const X* x, int64_t stride, int64_t begin, int64_t end,
            const Emit& emit) {
  constexpr int kMost = std::min(8, kRegisters / 2 / Sums);
  for_each_tile<T, kMost>(begin, end, [&](auto vectors, int64_t first, int last_lanes) {
    constexpr int kVectors = vectors();
    // A branch in so short a loop shows, so each case that differs has a copy. Other dtypes always request.
    const auto run = [&](auto kind) {
      constexpr Reach kFar = 1 < kVectors && kVectors <= 4 ? Reach::kFar : Reach::kShared;
      auto tile = gather_tile<kVectors, kind(), kFar, T, Sums, X, Emit>;
      if constexpr (std::is_same_v<X, float>) {
        if (list.reach == Reach::kNear) tile = gather_tile<kVectors, kind(), Reach::kNear, T, Sums, X, Emit>;
        if (list.reach == Reach::kShared)
          tile = gather_tile<kVectors, kind(), Reach::kShared, T, Sums, X, Emit>;
      }
      tile(list, x, stride, first, last_lanes, emit);
    };
    if (last_lanes == kLanes) return run(constant<Last::kWhole>);
    if constexpr (kVectors == 1 && kLanes == 16) {
      if (last_lanes <= kLanes / 2) return run(constant<Last::kHalfAtMost>);
    }
    run(constant<Last::kPart>);
  });
}

}  // namespace graphuq
