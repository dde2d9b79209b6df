// Up to a vector of attention heads, and how per-edge values of theirs are packed into lanes.
//
// Each edge takes `span` lanes, the power of two that holds its heads, so one head puts sixteen edges in an
// AVX-512 vector and eight heads put two.
#pragma once

#include "simd.h"

namespace graphuq {

class HeadGroup {
 public:
  HeadGroup(int64_t first_head, int heads, int64_t depth)
      : first_head(first_head), first_column(first_head * depth), width(heads * depth), heads(heads) {
    while (1 << shift_ < heads) ++shift_;
  }

  int64_t first_head, first_column, width;  // its columns are contiguous
  int heads;

  GRAPHUQ_INLINE int span() const { return 1 << shift_; }
  GRAPHUQ_INLINE int edges_per_vector() const { return kLanes >> shift_; }
  GRAPHUQ_INLINE Ints edge_of_lane() const { return lane_index() >> shift_; }
  GRAPHUQ_INLINE Ints head_of_lane() const { return lane_index() & (span() - 1); }

  // One node's values [H], for every edge of a vector.
  template <class T>
  GRAPHUQ_INLINE Vec<T> repeat(const T* values) const {
    return permute(load(values + first_head, heads), head_of_lane());
  }

  // One edge's packed values, in the place of every edge of a vector.
  template <class T>
  GRAPHUQ_INLINE Vec<T> of_edge(const T* packed, int edge) const {
    return permute(load(packed + (edge << shift_)), head_of_lane());
  }

  // Combines a vector's edges, head by head, and leaves the result with each of them.
  template <class V, class Combine>
  GRAPHUQ_INLINE V reduce(V lanes, Combine combine) const {
    for (int step = span(); step < kLanes; step *= 2)
      lanes = combine(lanes, permute(lanes, lane_index() ^ step));
    return lanes;
  }

  // Calls body(first edge, its place among the packed values, which lanes hold an edge).
  template <class Body>
  GRAPHUQ_INLINE void for_each_vector(int count, Body&& body) const {
    const Ints edges = edge_of_lane();
    for (int edge = 0, at = 0, step = edges_per_vector(); edge < count; edge += step, at += kLanes)
      body(edge, at, edges < count - edge);
  }

  // Packs the values of each edge's node, [nodes, Kinds, H], into one array per kind. They end in zeros.
  template <int Kinds, class T>
  GRAPHUQ_INLINE void pack(const T* values, int64_t all_heads, const int32_t* nodes, int count, T* packed,
                           int64_t kind_stride) const {
    const auto each = [&](auto copy) __attribute__((always_inline)) {
      for (int edge = 0, at = 0, step = span(); edge < count; ++edge, at += step) {
        const T* from = values + nodes[edge] * (Kinds * all_heads) + first_head;
        for (int kind = 0; kind < Kinds; ++kind)
          copy(packed + kind * kind_stride + at, from + kind * all_heads);
      }
    };
    if (heads == 1) {
      each([](T* to, const T* from) { *to = *from; });
    } else if (heads == kLanes / 2) {
      each([](T* to, const T* from) { std::memcpy(to, from, sizeof(Vec<T>) / 2); });
    } else {
      each([heads = heads](T* to, const T* from) { store(to, load(from, heads)); });
    }
    for (int kind = 0; kind < Kinds; ++kind) store(packed + kind * kind_stride + (count << shift_), Vec<T>{});
  }

  // From a whole vector per edge, with terms of head h in the lanes h, h + span, ..., to their sums, packed
  // in place. Each round adds neighbouring terms, and so fits two vectors into one.
  template <class T>
  GRAPHUQ_INLINE void pack_sums(T* terms, int count) const {
    const Ints even = (edge_of_lane() << (shift_ + 1)) + head_of_lane(), odd = even + span();
    for (int size = span(); size < kLanes; size *= 2) {
      store(terms + count * kLanes, Vec<T>{});
      count = (count + 1) / 2;
      for (int at = 0; at < count * kLanes; at += kLanes) {
        const Vec<T> low = load(terms + 2 * at), high = load(terms + 2 * at + kLanes);
        store(terms + at, permute(low, high, even) + permute(low, high, odd));
      }
    }
  }

 private:
  int shift_ = 0;
};

}  // namespace graphuq
