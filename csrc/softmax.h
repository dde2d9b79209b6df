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

// The head of each column, in a vector of heads.
inline std::vector<int32_t> heads_of_columns(int64_t depth) {
  std::vector<int32_t> heads(kLanes * depth);
  for (size_t column = 0; column < heads.size(); ++column) heads[column] = column / depth;
  return heads;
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
      body(edge, at, exists, keep_loops ? select(permute(nodes, own) == loop, splat(T(1)), drawn) : drawn);
    });
  }

 private:
  std::optional<Draws> draws_;
  HardGate<T> gate_;
  bool keep_loops_ = false;
  std::vector<uint32_t> salts_;  // of each head
};

// Each piece's softmax: its weighted mean [H, D], and its peak score and its total under that, [H] each.
// All three are zeros if it kept no edge.
template <class T>
class Softmaxes {
  using V = Vec<T>;

 public:
  Softmaxes(const Pieces& pieces, T* out, T* peak, T* total, int64_t heads, int64_t depth)
      : out(pieces, out, heads * depth),
        peak(pieces, peak, heads),
        total(pieces, total, heads),
        heads_(heads),
        depth_(depth),
        head_of_(heads_of_columns(depth)) {}

  const RowSums<T> out, peak, total;

  // Weighs the pieces by their mass under the hub's peak, a vector of heads at a time and in float64.
  void merge(const Hub& hub) const {
    for (int64_t head = 0; head < heads_; head += kLanes) {
      const int heads = lanes_for(heads_ - head);
      const auto of = [&](const RowSums<T>& rows, const Piece& piece) {
        return load(rows.of(piece) + head, heads);
      };
      V highest = splat(std::numeric_limits<T>::lowest());
      hub.for_each_piece([&](const Piece& piece) {
        highest = of(total, piece) == 0 ? highest : max(highest, of(peak, piece));
      });
      Vec<double> sum{};
      hub.for_each_piece([&](const Piece& piece) {
        const V own = of(total, piece),
                mass = own == 0 ? V{} : own * exp_nonpositive(of(peak, piece) - highest);
        store(total.of(piece) + head, mass, heads);
        sum += convert<double>(mass);
      });
      const V whole = convert<T>(sum), share = whole == 0 ? V{} : 1 / whole;
      for (int64_t column = 0; column < heads * depth_; column += kLanes) {
        const int64_t at = head * depth_ + column;
        const int lanes = lanes_for(heads * depth_ - column);
        Vec<double> mean{};
        hub.for_each_piece([&](const Piece& piece) {
          const V weight = permute(of(total, piece) * share, load(&head_of_[column]));
          mean += convert<double>(weight * load(out.of(piece) + at, lanes));
        });
        store(out.of(hub.head()) + at, convert<T>(mean), lanes);
      }
      store(peak.of(hub.head()) + head, whole == 0 ? V{} : highest, heads);
      store(total.of(hub.head()) + head, whole, heads);
    }
  }

 private:
  int64_t heads_, depth_;
  std::vector<int32_t> head_of_;
};

}  // namespace graphuq
