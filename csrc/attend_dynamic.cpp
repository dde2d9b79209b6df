// GATv2: out[t, h] = Σ softmaxₛ(⟨att[h], leaky_relu(source[s, h] + target[t, h])⟩) · gate · source[s, h].
//
// Traffic: one row of source per edge forward; backward, that again for the targets, and a row each of
// target and grad and three of statistics over the transpose. Nothing is kept per edge. A piece's rows are
// walked twice, the second time from the cache: for the scores, and for the sums that those weigh.
//
// Unlike GAT's, a score is an inner product per edge and head. So rows are first interleaved, head fastest.
// Then each lane belongs to one head in every vector of a row, whatever the depth: a score's terms add up
// across vectors with no shuffle, and one vector of coefficients serves the whole row.
#include <functional>

#include "softmax.h"

namespace graphuq {
namespace {

// A group's columns in an interleaved row: feature d of head h lies at d · span + h, and zeros fill the gaps.
struct InterleavedGroup : HeadGroup {
  int64_t depth, offset, size;

  InterleavedGroup(int64_t first_head, int heads, int64_t depth, int64_t offset)
      : HeadGroup(first_head, heads, depth),
        depth(depth),
        offset(offset),
        size(round_up(std::max<int64_t>(depth * span(), 1), kLanes)) {}

  // `row` is a whole one, [H, D], and `interleaved` is this group's part of one.
  template <class T>
  void interleave(const T* row, T* interleaved) const {
    for (int64_t at = 0; at < size; at += kLanes) store(interleaved + at, Vec<T>{});
    for_each_place([=](int64_t column, int64_t at) { interleaved[at] = row[column]; });
  }
  template <class T>
  void separate(const T* interleaved, T* row) const {
    for_each_place([=](int64_t column, int64_t at) { row[column] = interleaved[at]; });
  }

 private:
  template <class Body>
  GRAPHUQ_INLINE void for_each_place(Body&& body) const {
    const int64_t step = span();
    for (int64_t head = 0, column = first_column; head < heads; ++head) {
      for (int64_t feature = 0; feature < depth; ++feature) body(column++, feature * step + head);
    }
  }
};

template <class T>
class DynamicAttention {
  using V = Vec<T>;
  using Group = InterleavedGroup;

 public:
  DynamicAttention(GraphuqCall call, const GraphuqDynamicAttention& arguments, const GraphuqMask* mask,
                   const GraphuqMask* edge_mask)
      : threads_(call.threads),
        sources_(arguments.sources),
        heads_(arguments.heads),
        depth_(arguments.depth),
        width_(heads_ * depth_),
        slope_(T(arguments.slope)),
        source_(static_cast<const T*>(arguments.source)),
        target_(static_cast<const T*>(arguments.target)),
        att_(static_cast<const T*>(arguments.att)),
        out_(static_cast<T*>(arguments.out)),
        peak_(static_cast<T*>(arguments.peak)),
        total_(static_cast<T*>(arguments.total)),
        mask_(mask),
        edge_mask_(edge_mask),
        groups_(make_groups(heads_, depth_)),
        stride_(groups_.empty() ? 0 : groups_.back().offset + groups_.back().size),
        interleaved_att_(interleaved(att_, 1)),
        packed_(threads_, (2 + kStatistics) * kPackedSize),
        sums_(threads_, 2 * stride_) {}

  void forward(const GraphuqCsr& csr) const {
    const Pieces pieces(csr, threads_);
    const Softmaxes<T> results(pieces, out_, peak_, total_, heads_, depth_);
    const HeadGates<T> gates(mask_, heads_, false), edge_gates(edge_mask_, heads_, false);
    const Scratch<T> source = interleaved(source_, sources_);

    const auto attend = [&](const Walk& walk, int thread) {
      const auto& [piece, group, columns, count, readable] = walk;
      T *coefficients = packed_[thread], *mixed = sums_[thread], *own = mixed + stride_;
      const T* others = source[0] + group.offset;
      group.interleave(target_ + piece.row * width_, own);
      score<false, false>(walk, {own}, {others}, coefficients, nullptr);

      V highest = splat(kNever), sum{};
      edge_gates.for_each(piece.row, columns, count, group, [&](int, int at, Ints exists, V gate) {
        const V score = select(exists, gate, V{}) != 0 ? load(coefficients + at) : splat(kNever);
        store(coefficients + at, score);
        highest = max(highest, score);
      });
      highest = group.reduce(highest, [](V a, V b) { return max(a, b); });
      highest = highest == kNever ? V{} : highest;
      gates.for_each(piece.row, columns, count, group, [&](int, int at, Ints, V gate) {
        const V weight = exp_nonpositive(load(coefficients + at) - highest);
        sum += weight;
        store(coefficients + at, weight * gate);
      });
      sum = group.reduce(sum, std::plus<>());
      store(results.peak.of(piece) + group.first_head, highest, group.heads);
      store(results.total.of(piece) + group.first_head, sum, group.heads);

      mix(walk, coefficients, others, sum == 0 ? V{} : 1 / sum, mixed);
      group.separate(mixed, results.out.of(piece));
    };
    for_each_walk(csr, pieces, attend, [&](const Hub& hub) { results.merge(hub); });
  }

  // With a = softmax and δ[t] = ⟨grad[t], out[t]⟩, a score's gradient is a (gate · ⟨grad[t], source[s]⟩ −
  // δ[t]). A node's pull is the sum of that over its edges, times the leaky ReLU's slope in each column. Its
  // gradient is att · pull, and since leaky_relu(z) = slope(z) · z, att's is Σ node · pull over both ends.
  void backward(const GraphuqCsr& csr, const GraphuqCsr& transpose, const T* grad, T* grad_source,
                T* grad_target, T* grad_att) const {
    const Scratch<T> source = interleaved(source_, sources_), target = interleaved(target_, csr.rows),
                     to_out = interleaved(grad, csr.rows), statistics = gather_statistics(grad, csr.rows),
                     source_pull(1, sources_ * width_);
    const Ends sources{source[0]}, targets{target[0], to_out[0]};
    pull<false>(csr, targets, sources, statistics[0], grad_target, nullptr);
    pull<true>(transpose, sources, targets, statistics[0], source_pull[0], grad_source);

    std::vector<double> to_att(width_);
    apply_pulls(csr.rows, target_, grad_target, to_att,
                [&](int64_t at, T pulled) { grad_target[at] = pulled; });
    apply_pulls(sources_, source_, source_pull[0], to_att,
                [&](int64_t at, T pulled) { grad_source[at] += pulled; });
    std::copy(to_att.begin(), to_att.end(), grad_att);
  }

 private:
  static constexpr T kNever = -std::numeric_limits<T>::infinity();  // the score of an edge that is not there
  static constexpr int kTile = kRegisters / 8, kAhead = 8;          // in vectors, and in edges

  // What the backward pass needs of a target's softmax, [H] each.
  enum Statistic { kPeak, kShare, kExpected, kStatistics };

  // One group of heads along one piece.
  struct Walk {
    const Piece& piece;
    const Group& group;
    const int32_t* columns;
    int count, readable;  // columns may be read past the piece's end, to prefetch
  };

  // The interleaved rows of one end of the edges. Only targets have a gradient.
  struct Ends {
    const T *features, *grad = nullptr;

    Ends operator+(int64_t offset) const { return {features + offset, grad ? grad + offset : nullptr}; }
  };

  static std::vector<Group> make_groups(int64_t heads, int64_t depth) {
    std::vector<Group> groups;
    for (int64_t head = 0, offset = 0; head < heads; head += kLanes, offset += groups.back().size)
      groups.emplace_back(head, lanes_for(heads - head), depth, offset);
    return groups;
  }

  Scratch<T> interleaved(const T* rows, int64_t count) const {
    Scratch<T> result(1, count * stride_);
    T* to = fresh(result[0], count * stride_);
    for_each_run(count, stride_, threads_, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        for (const Group& group : groups_)
          group.interleave(rows + row * width_, to + row * stride_ + group.offset);
      }
    });
    return result;
  }

  // Side by side, an edge misses the cache once for all three.
  Scratch<T> gather_statistics(const T* grad, int64_t rows) const {
    Scratch<T> result(1, rows * kStatistics * heads_);
    for_each_run(rows, width_, threads_, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t head = 0, at = row * heads_; head < heads_; ++head, ++at) {
          T* statistics = result[0] + row * kStatistics * heads_ + head;
          statistics[kPeak * heads_] = peak_[at];
          statistics[kShare * heads_] = total_[at] == 0 ? 0 : 1 / total_[at];
          statistics[kExpected * heads_] = dot(grad + at * depth_, out_ + at * depth_, depth_);
        }
      }
    });
    return result;
  }

  template <class Body, class Merge>
  void for_each_walk(const GraphuqCsr& csr, const Pieces& pieces, Body&& body, Merge&& merge) const {
    const auto each = [&](const Piece& piece, int thread) {
      const int count = piece.length();
      const int readable = int(std::min<int64_t>(count + kAhead, count_edges(csr) - piece.begin));
      for (const Group& group : groups_)
        body(Walk{piece, group, csr.columns + piece.begin, count, readable}, thread);
    };
    pieces.for_each(32.0 + 8 * stride_ / kLanes, each, merge);
  }

  // Leaves each edge's scores packed and, if it `Aligns`, its ⟨grad[t], source[s]⟩ as well. Both ends add the
  // same terms in the same order, so the backward passes find the very scores that the peaks came from.
  template <bool Aligns, bool Transposed>
  void score(const Walk& walk, const Ends own, const Ends others, T* scores, T* alignments) const {
    const int32_t* columns = walk.columns;
    const int count = walk.count, readable = walk.readable;
    const int64_t stride = stride_;
    const T slope = slope_, *att = interleaved_att_[0] + walk.group.offset;
    for_each_tile<T, kTile>(0, walk.group.size, [&](auto vectors, int64_t first, int) {
      constexpr int kVectors = vectors();
      V features[kVectors], weights[kVectors], grads[kVectors];
      for (int vector = 0; vector < kVectors; ++vector) {
        features[vector] = load(own.features + first + vector * kLanes);
        weights[vector] = load(att + first + vector * kLanes);
        if (Aligns && !Transposed) grads[vector] = load(own.grad + first + vector * kLanes);
      }
      for (int edge = 0; edge < count; ++edge) {
        const int64_t row = columns[edge] * stride + first;
        const int64_t ahead = columns[std::min(edge + kAhead, readable - 1)] * stride + first;
        V score = first ? load(scores + edge * kLanes) : V{};
        V alignment = Aligns && first ? load(alignments + edge * kLanes) : V{};
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector) {
          const int at = vector * kLanes;
          if (at * sizeof(T) % 64 == 0) __builtin_prefetch(others.features + ahead + at);
          if (at * sizeof(T) % 64 == 0 && Transposed) __builtin_prefetch(others.grad + ahead + at);
          const V other = load(others.features + row + at);
          score = multiply_add(leaky(other + features[vector], slope), weights[vector], score);
          if constexpr (Transposed) {
            alignment = multiply_add(load(others.grad + row + at), features[vector], alignment);
          } else if constexpr (Aligns) {
            alignment = multiply_add(grads[vector], other, alignment);
          }
        }
        store(scores + edge * kLanes, score);
        if (Aligns) store(alignments + edge * kLanes, alignment);
      }
    });
    walk.group.pack_sums(scores, count);
    if (Aligns) walk.group.pack_sums(alignments, count);
  }

  // mixed = factor · Σ coefficient(edge) · rows[columns[edge]].
  void mix(const Walk& walk, const T* coefficients, const T* rows, V factor, T* mixed) const {
    const HeadGroup group = walk.group;
    for_each_tile<T, 4>(0, walk.group.size, [&](auto vectors, int64_t first, int) {
      constexpr int kVectors = vectors();
      V sums[kVectors] = {};
      for (int edge = 0; edge < walk.count; ++edge) {
        const T* row = rows + walk.columns[edge] * stride_ + first;
        const V coefficient = group.of_edge(coefficients, edge);
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector)
          sums[vector] = multiply_add(coefficient, load(row + vector * kLanes), sums[vector]);
      }
      for (int vector = 0; vector < kVectors; ++vector)
        store(mixed + first + vector * kLanes, sums[vector] * factor);
    });
  }

  // pulled = Σ to_score(edge) · the leaky ReLU's slope at own + rows[columns[edge]].
  void sum_slopes(const Walk& walk, const T* to_scores, const T* own, const T* rows, T* pulled) const {
    const HeadGroup group = walk.group;
    for_each_tile<T, 4>(0, walk.group.size, [&](auto vectors, int64_t first, int) {
      constexpr int kVectors = vectors();
      V kinks[kVectors], sums[kVectors] = {};
      for (int vector = 0; vector < kVectors; ++vector) kinks[vector] = -load(own + first + vector * kLanes);
      for (int edge = 0; edge < walk.count; ++edge) {
        const T* row = rows + walk.columns[edge] * stride_ + first;
        const V steep = group.of_edge(to_scores, edge), shallow = steep * slope_;
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector)
          sums[vector] += load(row + vector * kLanes) > kinks[vector] ? steep : shallow;
      }
      for (int vector = 0; vector < kVectors; ++vector) store(pulled + first + vector * kLanes, sums[vector]);
    });
  }

  // The pull on each row of `csr`. If it is `Transposed`, also the gradient of what a source sends.
  template <bool Transposed>
  void pull(const GraphuqCsr& csr, const Ends rows, const Ends ends, const T* statistics, T* pulls,
            T* to_sent) const {
    const Pieces pieces(csr, threads_);
    const RowSums<T> pulled(pieces, pulls, width_), sent(pieces, to_sent, Transposed ? width_ : 0);
    const HeadGates<T> gates(mask_, heads_, Transposed), edge_gates(edge_mask_, heads_, Transposed);

    const auto go_back = [&](const Walk& walk, int thread) {
      const auto& [piece, group, columns, count, readable] = walk;
      T *scores = packed_[thread], *alignments = scores + kPackedSize, *packed = alignments + kPackedSize;
      const Ends own = rows + (piece.row * stride_ + group.offset), others = ends + group.offset;
      V own_statistics[kStatistics] = {};
      if constexpr (Transposed) {
        group.template pack<kStatistics>(statistics, heads_, columns, count, packed, kPackedSize);
      } else {
        for (int which = 0; which < kStatistics; ++which)
          own_statistics[which] = group.repeat(statistics + (piece.row * kStatistics + which) * heads_);
      }
      score<true, Transposed>(walk, own, others, scores, alignments);

      if (edge_mask_) {
        edge_gates.for_each(piece.row, columns, count, group, [&](int, int at, Ints, V gate) {
          store(scores + at, gate != 0 ? load(scores + at) : splat(kNever));
        });
      }
      gates.for_each(piece.row, columns, count, group, [&](int, int at, Ints, V gate) {
        const auto of_target = [&](Statistic which) {
          return Transposed ? load(packed + which * kPackedSize + at) : own_statistics[which];
        };
        const V softmax = exp_nonpositive(load(scores + at) - of_target(kPeak)) * of_target(kShare);
        // The gradients and the coefficients take the places of what they came from.
        store(scores + at, softmax * (gate * load(alignments + at) - of_target(kExpected)));
        if (Transposed) store(alignments + at, softmax * gate);
      });

      T* sums = sums_[thread];
      sum_slopes(walk, scores, own.features, others.features, sums);
      group.separate(sums, pulled.of(piece));
      if constexpr (Transposed) {
        mix(walk, alignments, others.grad, splat(T(1)), sums);
        group.separate(sums, sent.of(piece));
      }
    };
    for_each_walk(csr, pieces, go_back, [&](const Hub& hub) {
      pulled.merge(hub);
      sent.merge(hub);
    });
  }

  // Calls emit(place, att · pull) for each entry, and adds Σ node · pull to `to_att`: in float64 over fixed
  // runs of nodes, and then over the runs in order.
  template <class Emit>
  void apply_pulls(int64_t count, const T* nodes, const T* pulls, std::vector<double>& to_att,
                   Emit&& emit) const {
    constexpr int64_t kRun = 256;
    const int64_t runs = ceil_div(count, kRun);
    const Scratch<double> sums(runs, width_);
    for_each_task(runs, threads_, [&, width = width_, att = att_](int64_t run, int) {
      double* sum = sums[run];
      std::fill_n(sum, width, 0);
      for (int64_t node = run * kRun; node < std::min(count, (run + 1) * kRun); ++node) {
        for (int64_t column = 0, at = node * width; column < width; ++column, ++at) {
          sum[column] += double(nodes[at]) * pulls[at];
          emit(at, att[column] * pulls[at]);
        }
      }
    });
    for (int64_t run = 0; run < runs; ++run) {
      for (int64_t column = 0; column < width_; ++column) to_att[column] += sums[run][column];
    }
  }

  int threads_;
  int64_t sources_, heads_, depth_, width_;
  T slope_;
  const T *source_, *target_, *att_;
  T *out_, *peak_, *total_;
  const GraphuqMask *mask_, *edge_mask_;
  std::vector<Group> groups_;
  int64_t stride_;  // of an interleaved row
  Scratch<T> interleaved_att_, packed_, sums_;
};

}  // namespace
}  // namespace graphuq

using namespace graphuq;

int graphuq_attend_dynamic(GraphuqCall call, const GraphuqCsr* csr, const GraphuqDynamicAttention* arguments,
                           const GraphuqMask* mask, const GraphuqMask* edge_mask) {
  return launch(call, [&](auto zero) {
    DynamicAttention<decltype(zero)>(call, *arguments, mask, edge_mask).forward(*csr);
  });
}

int graphuq_attend_dynamic_backward(GraphuqCall call, const GraphuqCsr* csr, const GraphuqCsr* transpose,
                                    const GraphuqDynamicAttention* arguments, const GraphuqMask* mask,
                                    const GraphuqMask* edge_mask, const void* grad, void* grad_source,
                                    void* grad_target, void* grad_att) {
  return launch(call, [&](auto zero) {
    using T = decltype(zero);
    DynamicAttention<T>(call, *arguments, mask, edge_mask)
        .backward(*csr, *transpose, static_cast<const T*>(grad), static_cast<T*>(grad_source),
                  static_cast<T*>(grad_target), static_cast<T*>(grad_att));
  });
}
