// What both kinds of attention need around the softmax of a piece's edges.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "draws.h"
#include "heads.h"
#include "pieces.h"

namespace graphuq {

// Holds a vector for each edge of a piece. It is not a multiple of a page, which would alias.
constexpr int kPackedSize = (kPieceEdges + 5) * kLanes;

template <class V>
GRAPHUQ_INLINE V leaky(V raw, Lane<V> slope) {
  return raw > 0 ? raw : raw * slope;
}

template <class T>
GRAPHUQ_INLINE T dot(const T* a, const T* b, int64_t count) {
  Vec<T> sum{};
  for (int64_t first = 0; first < count; first += kLanes) {
    const int lanes = lanes_for(count - first);
    sum += load(a + first, lanes) * load(b + first, lanes);
  }
  return sum_lanes(sum);
}

// A hard mask whose blocks are the heads of one sample. With no mask, every gate is 1.
template <class T>
class HeadGates {
 public:
  HeadGates(const GraphuqMask* mask, int64_t heads, bool transposed) {
    if (!mask) return;
    GraphuqMask oriented = *mask;
    oriented.transposed ^= transposed;
    draws_.emplace(oriented);
    gate_ = HardGate<T>(oriented);
    keep_loops_ = mask->keep_loops;
    salts_.resize(round_up(heads, kLanes));
    for (int64_t head = 0; head < heads; ++head)
      salts_[head] = draws_->salt(head / mask->blocks, head % mask->blocks);
  }

  // As HeadGroup::for_each_vector, with the packed gates of a piece's edges as a last argument.
  template <class Body>
  GRAPHUQ_INLINE void for_each(int64_t row, const int32_t* columns, int count, const HeadGroup& group,
                               Body&& body) const {
    if (!draws_) return group.for_each_vector(count, [&](auto... place) { body(place..., splat(T(1))); });
    const Draws draws = *draws_;
    const HardGate<T> gate = gate_;
    const bool keep_loops = keep_loops_;
    const int32_t loop = draws.loop_of(int32_t(row));
    const Words salts =
        draws.row_code(uint32_t(row)) + permute(load(&salts_[group.first_head]), group.head_of_lane());
    const Ints edges = group.edge_of_lane();
    Ints nodes{};
    Words codes{};
    group.for_each_vector(count, [&](int edge, int at, Ints exists) __attribute__((always_inline)) {
      if (edge % kLanes == 0) {
        nodes = load(columns + edge, lanes_for(count - edge));
        codes = draws.column_code(nodes);
      }
      const Ints own = edges + edge % kLanes;
      const Vec<T> drawn = gate.value(draws.level(permute(codes, own) + salts));
      body(edge, at, exists,
           keep_loops ? select(permute(nodes, own) == loop, splat(T(1)), drawn) : drawn);
    });
  }

 private:
  std::optional<Draws> draws_;
  HardGate<T> gate_;
  bool keep_loops_ = false;
  std::vector<uint32_t> salts_;  // of each head
};

// Each piece holds a softmax of its own, or zeros if it kept no edge. Weighs them by their mass under the
// row's peak.
template <class T>
void merge_softmax(const RowSums<T>& out, const RowSums<T>& peak, const RowSums<T>& total, const Hub& hub,
                   int64_t heads, int64_t depth) {
  for (int64_t head = 0; head < heads; ++head) {
    const auto is_empty = [&](const Piece& piece) { return total.of(piece)[head] == 0; };
    double highest = -std::numeric_limits<double>::infinity();
    hub.for_each_piece([&](const Piece& piece) {
      if (!is_empty(piece)) highest = std::max<double>(highest, peak.of(piece)[head]);
    });
    const double sum = merge_means(out, hub, head * depth, (head + 1) * depth, [&](const Piece& piece) {
      return is_empty(piece) ? 0 : total.of(piece)[head] * std::exp(peak.of(piece)[head] - highest);
    });
    peak.of(hub.head())[head] = sum == 0 ? 0 : T(highest);
    total.of(hub.head())[head] = T(sum);
  }
}

}  // namespace graphuq
