// out[t, h] = Σ softmaxₛ(leaky_relu(source_score[s, h] + target_score[t, h])) · gate(s → t, h) · x[s, h].
//
// x is [N, H, D], where the heads may be those of several samples, side by side.
// Traffic: one row of x and one of scores per edge forward; backward, that again for
// the target scores, and one row of grad and four of statistics over the transpose for the rest.
// Nothing is kept per edge. A piece's coefficients live in L1, packed so that a vector holds all the heads of
// as many edges as fit. Its rows are requested while those are worked out, and a permutation then spreads
// each edge's over the heads' columns.
#include <functional>
#include <limits>
#include <vector>

#include "one_head.h"

namespace graphuq {
namespace {

template <class T>
class Attention {
  using V = Vec<T>;

 public:
  Attention(GraphuqCall call, const GraphuqAttention& arguments, const GraphuqMask* mask)
      : threads_(call.threads),
        sources_(arguments.sources),
        heads_(arguments.heads),
        depth_(arguments.depth),
        width_(heads_ * depth_),
        slope_(T(arguments.slope)),
        x_(static_cast<const T*>(arguments.x)),
        source_score_(static_cast<const T*>(arguments.source_score)),
        target_score_(static_cast<const T*>(arguments.target_score)),
        out_(static_cast<T*>(arguments.out)),
        peak_(static_cast<T*>(arguments.peak)),
        total_(static_cast<T*>(arguments.total)),
        mask_(mask),
        head_of_(heads_of_columns(depth_)),
        packed_(threads_, kStatistics * kPackedSize),
        slope_sums_(threads_, kLanes * depth_) {
    for (int64_t head = 0; head < heads_; head += kLanes)
      groups_.emplace_back(head, lanes_for(heads_ - head), depth_);
  }

  void forward(const GraphuqCsr& csr) const {
    if (heads_ == 1)
      return one_head(csr, x_, sources_, false).forward(source_score_, target_score_, out_, peak_, total_);
    const Pieces pieces(csr, threads_);
    const Softmaxes<T> results(pieces, out_, peak_, total_, heads_, depth_);
    const HeadGates<T> gates(mask_, heads_, false);

    const auto attend = [&](const Piece& piece, const HeadGroup& group, int thread) {
      const int32_t* sources = csr.columns + piece.begin;
      const int count = piece.length();
      T* coefficients = packed_[thread];
      group.template pack<1>(source_score_, heads_, sources, count, coefficients, 0);

      const V own = group.repeat(target_score_ + piece.row * heads_);
      const V lowest = splat(count ? std::numeric_limits<T>::lowest() : T(0));
      V highest = lowest, sum{};
      group.for_each_vector(count, [&](int, int at, Ints exists) {
        const V score = leaky(load(coefficients + at) + own, slope_);
        store(coefficients + at, score);
        highest = max(highest, select(exists, score, lowest));
      });
      highest = group.reduce(highest, [](V a, V b) { return max(a, b); });
      gates.for_each(piece.row, sources, count, group, [&](int edge, int at, Ints exists, V gate) {
        request(x_, sources, edge, count, group);
        const V weight = select(exists, exp_nonpositive(load(coefficients + at) - highest), V{});
        sum += weight;
        store(coefficients + at, weight * gate);
      });
      sum = group.reduce(sum, std::plus<>());
      store(results.peak.of(piece) + group.first_head, highest, group.heads);
      store(results.total.of(piece) + group.first_head, sum, group.heads);

      const V share = sum == 0 ? V{} : 1 / sum;
      gather<1>(
          sources, count, coefficients, x_, group, [&](int64_t column, const V* sums, Ints head, int lanes) {
            store(results.out.of(piece) + group.first_column + column, sums[0] * permute(share, head), lanes);
          });
    };
    for_each_group(pieces, attend, [&](const Hub& hub) { results.merge(hub); });
  }

  // With a = softmax, ℓ′ the leaky ReLU's slope and δ[t] = ⟨grad[t], out[t]⟩, an edge's raw score has the
  // gradient a ℓ′ (gate · ⟨grad[t], x[s]⟩ − δ[t]). Summed over either end's edges, that end's own row
  // factors out of the inner product, so both passes are aggregations and no edge needs a reduction.
  void backward(const GraphuqCsr& csr, const GraphuqCsr& transpose, const T* grad, T* grad_x,
                T* grad_source_score, T* grad_target_score) const {
    const Scratch<T> scratch(1, csr.rows * kStatistics * heads_);
    T* targets = fresh(scratch[0], csr.rows * kStatistics * heads_);
    for_each_run(csr.rows, width_, threads_, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t head = 0, at = row * heads_; head < heads_; ++head, ++at) {
          T* statistics = targets + row * kStatistics * heads_ + head;
          statistics[kScore * heads_] = target_score_[at];
          statistics[kPeak * heads_] = peak_[at];
          statistics[kShare * heads_] = 1 / total_[at];
          statistics[kExpected * heads_] = dot(grad + at * depth_, out_ + at * depth_, depth_);
        }
      }
    });
    if (heads_ == 1) {
      one_head(csr, x_, sources_, false)
          .template backward<false>(source_score_, targets, grad, nullptr, grad_target_score);
      return one_head(transpose, grad, csr.rows, true)
          .template backward<true>(source_score_, targets, x_, grad_x, grad_source_score);
    }
    backward_pass<false>(csr, x_, grad, targets, nullptr, grad_target_score);
    backward_pass<true>(transpose, grad, x_, targets, grad_x, grad_source_score);
  }

 private:
  OneHead<T> one_head(const GraphuqCsr& csr, const T* gathered, int64_t rows, bool transposed) const {
    return {csr, threads_, gathered, rows, depth_, slope_, mask_, transposed};
  }

  template <class Body, class Merge>
  void for_each_group(const Pieces& pieces, Body&& body, Merge&& merge) const {
    const auto each = [&](const Piece& piece, int thread) {
      for (const HeadGroup group : groups_) body(piece, group, thread);
    };
    pieces.for_each(32.0 + 4 * ceil_div(width_, kLanes), each, merge);
  }

  // Prefetches the start of the rows of one vector's edges.
  GRAPHUQ_INLINE void request(const T* rows, const int32_t* columns, int edge, int count,
                              const HeadGroup& group) const {
    constexpr int64_t kLine = 64 / sizeof(T);
    const int64_t width = std::min(group.width, 4 * kLine);
    for (const int end = std::min(count, edge + group.edges_per_vector()); edge < end; ++edge) {
      const T* row = rows + columns[edge] * width_ + group.first_column;
      for (int64_t column = 0; column < width; column += kLine) __builtin_prefetch(row + column, 0, 2);
    }
  }

  // Calls emit(column, sums[Sums], head, lanes) with Σ coefficient(i, edge) · rows[columns[edge]]
  // for each vector of the group's columns.
  template <int Sums, class Emit>
  GRAPHUQ_INLINE void gather(const int32_t* columns, int count, const T* coefficients, const T* rows,
                             const HeadGroup& group, Emit&& emit) const {
    for_each_tile<T, 4>(0, group.width,
                        [&](auto vectors, int64_t first, int last_lanes) __attribute__((always_inline)) {
                          constexpr int kVectors = vectors();
                          Ints head[kVectors];
                          V sums[kVectors][Sums] = {};
                          for (int vector = 0; vector < kVectors; ++vector)
                            head[vector] = load(&head_of_[first + vector * kLanes]);
                          for (int edge = 0; edge < count; ++edge) {
                            const T* row = rows + columns[edge] * width_ + group.first_column + first;
                            V packed[Sums];
                            for (int sum = 0; sum < Sums; ++sum)
                              packed[sum] = load(coefficients + sum * kPackedSize + edge * group.span());
#pragma GCC unroll 4
                            for (int vector = 0; vector < kVectors; ++vector) {
                              const T* from = row + vector * kLanes;
                              const V values = vector == kVectors - 1 ? load(from, last_lanes) : load(from);
                              for (int sum = 0; sum < Sums; ++sum) {
                                const V spread = permute(packed[sum], head[vector]);
                                sums[vector][sum] = multiply_add(spread, values, sums[vector][sum]);
                              }
                            }
                          }
#pragma GCC unroll 4
                          for (int vector = 0; vector < kVectors; ++vector) {
                            emit(first + vector * kLanes, sums[vector], head[vector],
                                 vector == kVectors - 1 ? last_lanes : kLanes);
                          }
                        });
  }

  // Rows are targets and `gathered` is x; or, `Transposed`, rows are sources and `gathered` is grad.
  template <bool Transposed>
  void backward_pass(const GraphuqCsr& csr, const T* gathered, const T* own_rows, const T* targets, T* grad_x,
                     T* grad_score) const {
    constexpr int kSums = Transposed ? 2 : 1;
    const Pieces pieces(csr, threads_);
    const RowSums<T> to_x(pieces, grad_x, Transposed ? width_ : 0), to_score(pieces, grad_score, heads_);
    const HeadGates<T> gates(mask_, heads_, Transposed);

    const auto go_back = [&](const Piece& piece, const HeadGroup& group, int thread) {
      const int32_t* columns = csr.columns + piece.begin;
      const int count = piece.length();
      T *packed = packed_[thread], *slope_sums = slope_sums_[thread];
      V own_source{}, own_target[kStatistics] = {};
      if constexpr (Transposed) {
        group.template pack<kStatistics>(targets, heads_, columns, count, packed, kPackedSize);
        own_source = group.repeat(source_score_ + piece.row * heads_);
      } else {
        group.template pack<1>(source_score_, heads_, columns, count, packed, 0);
        for (int which = 0; which < kStatistics; ++which)
          own_target[which] = group.repeat(targets + (piece.row * kStatistics + which) * heads_);
      }

      V baseline{};
      gates.for_each(piece.row, columns, count, group, [&](int edge, int at, Ints exists, V gate) {
        request(gathered, columns, edge, count, group);
        const auto of_target = [&](Statistic which) {
          return Transposed ? load(packed + which * kPackedSize + at) : own_target[which];
        };
        const V raw = (Transposed ? own_source : load(packed + at)) + of_target(kScore);
        const V softmax =
            select(exists, exp_nonpositive(leaky(raw, slope_) - of_target(kPeak)) * of_target(kShare), V{});
        const V sloped = raw > 0 ? softmax : softmax * slope_;
        baseline += select(exists, sloped * of_target(kExpected), V{});
        store(packed + at, sloped * gate);  // the coefficients take the place of what they came from
        if constexpr (Transposed) store(packed + kPackedSize + at, softmax * gate);
      });
      baseline = group.reduce(baseline, std::plus<>());
      gather<kSums>(columns, count, packed, gathered, group,
                    [&](int64_t column, const V* sums, Ints, int lanes) {
                      store(slope_sums + column, sums[0]);
                      if constexpr (Transposed)
                        store(to_x.of(piece) + group.first_column + column, sums[1], lanes);
                    });
      const T* own = own_rows + piece.row * width_ + group.first_column;
      for (int head = 0; head < group.heads; ++head) {
        to_score.of(piece)[group.first_head + head] =
            dot(slope_sums + head * depth_, own + head * depth_, depth_) - baseline[head];
      }
    };
    for_each_group(pieces, go_back, [&](const Hub& hub) {
      to_x.merge(hub);
      to_score.merge(hub);
    });
  }

  int threads_;
  int64_t sources_, heads_, depth_, width_;
  T slope_;
  const T *x_, *source_score_, *target_score_;
  T *out_, *peak_, *total_;
  const GraphuqMask* mask_;
  std::vector<int32_t> head_of_;
  std::vector<HeadGroup> groups_;
  Scratch<T> packed_;
  Scratch<T> slope_sums_;
};

}  // namespace
}  // namespace graphuq

using namespace graphuq;

int graphuq_attend(GraphuqCall call, const GraphuqCsr* csr, const GraphuqAttention* arguments,
                   const GraphuqMask* mask) {
  return launch(call, [&](auto zero) { Attention<decltype(zero)>(call, *arguments, mask).forward(*csr); });
}

int graphuq_attend_backward(GraphuqCall call, const GraphuqCsr* csr, const GraphuqCsr* transpose,
                            const GraphuqAttention* arguments, const GraphuqMask* mask, const void* grad,
                            void* grad_x, void* grad_source_score, void* grad_target_score) {
  return launch(call, [&](auto zero) {
    using T = decltype(zero);
    Attention<T>(call, *arguments, mask)
        .backward(*csr, *transpose, static_cast<const T*>(grad), static_cast<T*>(grad_x),
                  static_cast<T*>(grad_source_score), static_cast<T*>(grad_target_score));
  });
}
