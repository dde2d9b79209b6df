// attend.cpp's passes for a single head, such as a GAT's last layer has.
//
// One row's edges would leave most lanes empty, and each step would wait for the last. So a step runs over a
// whole batch of rows, with an edge in each lane, and the sums are aggregation's own.
#pragma once

#include <functional>

#include "kept_edges.h"
#include "softmax.h"

namespace graphuq {

// What the backward pass needs of a target, [H] each. Side by side, an edge misses the cache once for all.
enum Statistic { kScore, kPeak, kShare, kExpected, kStatistics };

template <class T>
class OneHead {
  using V = Vec<T>;
  using Edges = EdgeList<T, 1>;
  struct alignas(64) PerEdge {
    T values[kListSize];
    operator T*() { return values; }
  };

 public:
  // One pass over `csr`, whose edges gather rows [depth].
  OneHead(const GraphuqCsr& csr, int threads, const T* gathered, int64_t rows, int64_t depth, T slope,
          const GraphuqMask* mask, bool transposed)
      : pieces_(csr, threads),
        gathered_({const_cast<T*>(gathered), rows, 1, depth, depth, 0}),
        lists_(csr, pieces_, gathered_),
        slope_(slope) {
    if (mask) mask_ = *mask, mask_->transposed ^= transposed;
  }

  void forward(const T* source_score, const T* target_score, T* out, T* peak, T* total) const {
    const Softmaxes<T> results(pieces_, out, peak, total, 1, gathered_.width);
    const auto attend = [&](const Batch& batch, const Edges& edges) {
      PerEdge weights, own;
      pick(edges, source_score, 1, weights);
      spread(edges, +own, [&](int segment) { return target_score[batch.pieces[segment].row]; });
      for (int edge = 0; edge < batch.edges(); edge += kLanes)
        store(weights + edge, leaky(load(weights + edge) + load(own + edge), slope_));
      spread(edges, +own, [&](int segment) {
        return *results.peak.of(batch.pieces[segment]) = highest(edges, segment, weights);
      });
      for (int edge = 0; edge < batch.edges(); edge += kLanes)
        store(weights + edge, exp_nonpositive(load(weights + edge) - load(own + edge)));

      T shares[Batch::kMostPieces];
      for (int segment = 0; segment < batch.count; ++segment) {
        const T mass = *results.total.of(batch.pieces[segment]) = sum(edges, segment, weights);
        shares[segment] = mass == 0 ? 0 : 1 / mass;
      }
      gather_gated<1>(batch, edges, {weights}, [&](int segment, int64_t column, const V* sums, int lanes) {
        store(results.out.of(batch.pieces[segment]) + column, sums[0] * shares[segment], lanes);
      });
    };
    lists_.for_each(attend, [&](const Hub& hub) { results.merge(hub); });
  }

  // `targets` is [N, kStatistics]. Rows are targets, or sources if `Transposed`.
  template <bool Transposed>
  void backward(const T* source_score, const T* targets, const T* own_rows, T* grad_x, T* grad_score) const {
    const RowSums<T> to_x(pieces_, grad_x, Transposed ? gathered_.width : 0),
        to_score(pieces_, grad_score, 1);
    const auto go_back = [&](const Batch& batch, const Edges& edges) {
      PerEdge raws, of_target[kStatistics];
      const auto read = [&](bool is_own, const T* values, int stride, T* per_edge) {
        if (!is_own) return pick(edges, values, stride, per_edge);
        spread(edges, per_edge, [&](int segment) { return values[batch.pieces[segment].row * stride]; });
      };
      read(Transposed, source_score, 1, raws);
      for (int which = 0; which < kStatistics; ++which)
        read(!Transposed, targets + which, kStatistics, of_target[which]);

      // The coefficients take the places of what they came from.
      T *slopeds = raws, *softmaxes = of_target[kShare], *baselines = of_target[kExpected];
      for (int edge = 0; edge < batch.edges(); edge += kLanes) {
        const auto of = [&](Statistic which) { return load(of_target[which] + edge); };
        const V raw = load(raws + edge) + of(kScore);
        const V softmax = exp_nonpositive(leaky(raw, slope_) - of(kPeak)) * of(kShare);
        const V sloped = raw > 0 ? softmax : softmax * slope_;
        store(baselines + edge, sloped * of(kExpected));
        store(slopeds + edge, sloped), store(softmaxes + edge, softmax);
      }
      for (int segment = 0; segment < batch.count; ++segment)
        *to_score.of(batch.pieces[segment]) = -sum(edges, segment, baselines);

      const auto emit = [&](int segment, int64_t column, const V* sums, int lanes) {
        const Piece& piece = batch.pieces[segment];
        *to_score.of(piece) +=
            sum_lanes(sums[0] * load(own_rows + piece.row * gathered_.width + column, lanes));
        if constexpr (Transposed) store(to_x.of(piece) + column, sums[1], lanes);
      };
      if constexpr (Transposed)
        return gather_gated<2>(batch, edges, {slopeds, softmaxes}, emit);
      else
        gather_gated<1>(batch, edges, {slopeds}, emit);
    };
    lists_.for_each(go_back, [&](const Hub& hub) { to_x.merge(hub), to_score.merge(hub); });
  }

 private:
  // Gives each edge its column's value, and ends in zeros.
  static void pick(const Edges& edges, const T* values, int64_t stride, T* __restrict per_edge) {
    const int count = edges.ends[edges.segments - 1];
    for (int edge = 0; edge < count; ++edge) per_edge[edge] = values[edges.columns[edge] * stride];
    store(per_edge + count, V{});
  }

  template <class Combine>
  static GRAPHUQ_INLINE T reduce(const Edges& edges, int segment, const T* per_edge, T identity,
                                 Combine combine) {
    V lanes = splat(identity);
    for (int end = edges.ends[segment], edge = end - edges.length(segment); edge < end; edge += kLanes)
      lanes = select(lane_index() < end - edge, combine(lanes, load(per_edge + edge)), lanes);
    return HeadGroup(0, 1, 0).reduce(lanes, combine)[0];
  }
  static GRAPHUQ_INLINE T sum(const Edges& edges, int segment, const T* per_edge) {
    return reduce(edges, segment, per_edge, 0, std::plus<>());
  }
  static GRAPHUQ_INLINE T highest(const Edges& edges, int segment, const T* per_edge) {
    const T lowest = edges.length(segment) ? std::numeric_limits<T>::lowest() : 0;
    return reduce(edges, segment, per_edge, lowest, [](V a, V b) { return max(a, b); });
  }

  // `gather` with these weights, each times its edge's gate.
  template <int Sums, class Emit>
  void gather_gated(const Batch& batch, const Edges& edges, T* const (&weights)[Sums],
                    const Emit& emit) const {
    if (mask_) {
      const Draws draws(*mask_);
      const HardGate<T> gate(*mask_);
      const DrawnBatch<T, 1> drawn(edges, batch, draws, mask_->keep_loops);
      for (int edge = 0; edge < batch.edges(); edge += kLanes) {
        const V value = drawn.gates(edge, draws.salt(0, 0), gate);
        for (T* own : weights) store(own + edge, load(own + edge) * value);
      }
    }
    EdgeList<T, Sums> list{edges.columns, {}, edges.ends, edges.segments, edges.reach};
    std::copy_n(weights, Sums, list.weights);
    gather(list, gathered_.data, gathered_.width, 0, gathered_.width, emit);
  }

  Pieces pieces_;
  Array<T> gathered_;
  EdgeLists<T> lists_;
  T slope_;
  std::optional<GraphuqMask> mask_;
};

}  // namespace graphuq
