// out[r, m, f] = the largest x[column(e), m, f] over the edges e of row r that f's block keeps.
// grad_x[s, m, f] = Σ share[t, m, f] over the kept edges s → t along which x[s, m, f] reaches out[t, m, f].
//
// Traffic: that of a sum forward, and the ties once if they are wanted; backward, a row of out and one of
// shares per kept edge. No index of a winner is stored: a maximum is exact, so comparing finds all that tie.
#include <limits>

#include "kept_edges.h"

namespace graphuq {
namespace {

// The running maximum of a vector of columns, and how many of the values reach it.
template <class T>
struct Peak {
  using V = Vec<T>;
  V value = splat(-std::numeric_limits<T>::infinity()), reached{};

  GRAPHUQ_INLINE void raise(V next) { value = max_or_nan(next, value); }

  GRAPHUQ_INLINE void count_and_raise(V next, V times) {
    reached = next > value ? times : next == value ? reached + times : reached;
    raise(next);
  }

  GRAPHUQ_INLINE V ties() const { return value != value ? value : reached; }
};

// What `gather` is to sums, for any state that a vector of columns keeps in registers:
//   state = start(segment, column, lanes), then step(state, node, column, lanes) for each of the segment's
//   edges, then finish(state, segment, column, lanes). request(node, column) prefetches.
template <int Most, class T, class Request, class Start, class Step, class Finish>
void fold(const EdgeList<T, 1> list, int64_t begin, int64_t end, const Request request, const Start start,
          const Step step, const Finish finish) {
  const auto tile = [=](auto vectors, int64_t first, int last_lanes) __attribute__((noinline)) {
    constexpr int kVectors = vectors();
    const auto each_vector = [&](auto&& body) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int vector = 0; vector < kVectors; ++vector)
        body(vector, first + vector * kLanes, vector == kVectors - 1 ? last_lanes : kLanes);
    };
    for (int segment = 0, edge = 0; segment < list.segments; ++segment) {
      decltype(start(0, 0, 0)) states[kVectors];
      each_vector([&](int vector, auto... columns) { states[vector] = start(segment, columns...); });
      for (const int last = list.ends[segment]; edge < last; ++edge) {
        list.request_edges(edge);
        if (list.reach != Reach::kNear) request(list.columns[edge + kPrefetchEdges / 2], first);
        const int64_t node = list.columns[edge];
        each_vector([&](int vector, auto... columns) { step(states[vector], node, columns...); });
      }
      each_vector([&](int vector, auto... columns) { finish(states[vector], segment, columns...); });
    }
  };
  for_each_tile<T, Most>(begin, end, tile);
}

template <class T, bool CountsTies>
class Maximum {
 public:
  Maximum(GraphuqCall call, const GraphuqCsr& csr, const GraphuqArray& x, const GraphuqMask* mask, void* out,
          void* ties)
      : x_(x),
        mask_(mask),
        threads_(call.threads),
        edges_(count_edges(csr)),
        blocks_(x.width, mask ? mask->blocks : 1),
        pieces_(csr, call.threads),
        lists_(csr, pieces_, x_),
        flags_(1, csr.rows * x.samples * blocks_.count()),
        is_empty_(pieces_, flags_[0], x.samples * blocks_.count()),
        out_(pieces_, static_cast<T*>(out), x.samples * x.width),
        ties_(pieces_, static_cast<T*>(ties), CountsTies ? x.samples * x.width : 0) {}

  void run() const { suits_slabs() ? reduce_slabs() : reduce(x_, blocks_, 0); }

 private:
  static constexpr int64_t kSlabWidth = 256 / sizeof(T), kCacheBytes = 8 << 20;

  // A sum can wait until a weight has narrowed its input, but a maximum has to read raw features. If those
  // are too many for the cache and each is read often, they are copied into it a slab of columns at a time.
  bool suits_slabs() const {
    const int64_t column_bytes = x_.rows * sizeof(T);
    return x_.samples == 1 && blocks_.count() == 1 && edges_ >= 16 * x_.rows &&
           column_bytes * kSlabWidth <= kCacheBytes && column_bytes * x_.width > 2 * kCacheBytes;
  }

  void reduce_slabs() const {
    const Scratch<T> scratch(1, x_.rows * kSlabWidth);
    T* slab = scratch[0];
    for (int64_t first = 0; first < x_.width; first += kSlabWidth) {
      const int64_t width = std::min(kSlabWidth, x_.width - first);
      for_each_run(x_.rows, kSlabWidth, threads_, [&](int64_t begin, int64_t end, int) {
        for (int64_t row = begin; row < end; ++row)
          std::copy_n(x_.at(row, 0) + first, width, slab + row * kSlabWidth);
      });
      reduce(Array<T>({slab, x_.rows, 1, width, kSlabWidth, 0}), Blocks(width, 1), first);
    }
  }

  // `part` holds the columns of x from `first` on.
  void reduce(const Array<T>& part, const Blocks& blocks, int64_t first) const {
    const auto each = [&](const Batch& batch, const EdgeList<T, 1>& edges, int64_t sample, int64_t block) {
      for (int segment = 0; segment < batch.count; ++segment)
        is_empty_.of(batch.pieces[segment])[sample * blocks.count() + block] = !edges.length(segment);
      const T* x = part.at(0, sample);
      const int64_t stride = part.row_stride, offset = sample * x_.width + first;
      fold<CountsTies ? kRegisters / 4 : 8>(
          edges, blocks.begin(block), blocks.begin(block + 1),
          [=](int64_t node, int64_t column) { __builtin_prefetch(x + node * stride + column); },
          [&](int segment, int64_t, int) { return edges.length(segment) ? Peak<T>{} : Peak<T>{{}, {}}; },
          [=](Peak<T>& peak, int64_t node, int64_t column, int lanes) {
            const Vec<T> next = load(x + node * stride + column, lanes);
            CountsTies ? peak.count_and_raise(next, splat(T(1))) : peak.raise(next);
          },
          [&](const Peak<T>& peak, int segment, int64_t column, int lanes) {
            put(peak, batch.pieces[segment], offset + column, lanes);
          });
    };
    lists_.for_each_kept(mask_, blocks, each, [&](const Hub& hub) {
      for (int64_t sample = 0, run = 0; sample < x_.samples; ++sample) {
        const int64_t offset = sample * x_.width + first;
        for (int64_t block = 0; block < blocks.count(); ++block)
          merge(hub, run++, offset + blocks.begin(block), offset + blocks.begin(block + 1));
      }
    });
  }

  // The columns [begin, end) of one sample and block. The 0 of a piece that kept no edge must not win.
  void merge(const Hub& hub, int64_t run, int64_t begin, int64_t end) const {
    bool has_edges = false;
    for (int64_t column = begin; column < end; column += kLanes) {
      const int lanes = lanes_for(end - column);
      Peak<double> peak;
      hub.for_each_piece([&](const Piece& piece) {
        if (is_empty_.of(piece)[run]) return;
        const auto of = [&](auto& rows) { return convert<double>(load(rows.of(piece) + column, lanes)); };
        CountsTies ? peak.count_and_raise(of(out_), of(ties_)) : peak.raise(of(out_));
        has_edges = true;
      });
      if (has_edges) put({convert<T>(peak.value), convert<T>(peak.reached)}, hub.head(), column, lanes);
    }
    is_empty_.of(hub.head())[run] = !has_edges;
  }

  GRAPHUQ_INLINE void put(const Peak<T>& peak, const Piece& piece, int64_t column, int lanes) const {
    store(out_.of(piece) + column, peak.value, lanes);
    if (CountsTies) store(ties_.of(piece) + column, peak.ties(), lanes);
  }

  Array<T> x_;
  const GraphuqMask* mask_;
  int threads_;
  int64_t edges_;
  Blocks blocks_;
  Pieces pieces_;
  EdgeLists<T> lists_;
  Scratch<bool> flags_;
  RowSums<bool> is_empty_;  // for each sample and block
  RowSums<T> out_, ties_;
};

// The rows of `csr` are sources. Every edge reaches an `out` that is NaN, whose share is NaN too.
template <class T>
void max_backward(GraphuqCall call, const GraphuqCsr& csr, const Array<T> x, const Array<T> out,
                  const Array<T> share, const GraphuqMask* mask, T* grad_x) {
  struct Claim {
    Vec<T> own, sum;
  };
  const Pieces pieces(csr, call.threads);
  const Blocks blocks(x.width, mask ? mask->blocks : 1);
  const RowSums<T> sums(pieces, grad_x, x.samples * x.width);

  const auto collect = [&](const Batch& batch, const EdgeList<T, 1>& edges, int64_t sample, int64_t block) {
    fold<kRegisters / 4>(
        edges, blocks.begin(block), blocks.begin(block + 1),
        [=](int64_t node, int64_t column) {
          __builtin_prefetch(out.at(node, sample) + column);
          __builtin_prefetch(share.at(node, sample) + column);
        },
        [&](int segment, int64_t column, int lanes) {
          return Claim{load(x.at(batch.pieces[segment].row, sample) + column, lanes), {}};
        },
        [=](Claim& claim, int64_t node, int64_t column, int lanes) {
          const Vec<T> more = claim.sum + load(share.at(node, sample) + column, lanes);
          claim.sum = claim.own < load(out.at(node, sample) + column, lanes) ? claim.sum : more;
        },
        [&](const Claim& claim, int segment, int64_t column, int lanes) {
          store(sums.of(batch.pieces[segment]) + sample * x.width + column, claim.sum, lanes);
        });
  };
  EdgeLists<T>(csr, pieces, out).for_each_kept(mask, blocks, collect, [&](const Hub& hub) {
    sums.merge(hub);
  });
}

}  // namespace
}  // namespace graphuq

using namespace graphuq;

int graphuq_aggregate_max(GraphuqCall call, const GraphuqCsr* csr, const GraphuqArray* x,
                          const GraphuqMask* mask, void* out, void* ties) {
  return launch(call, [&](auto zero) {
    ties ? Maximum<decltype(zero), true>(call, *csr, *x, mask, out, ties).run()
         : Maximum<decltype(zero), false>(call, *csr, *x, mask, out, ties).run();
  });
}

int graphuq_max_backward(GraphuqCall call, const GraphuqCsr* csr, const GraphuqArray* x,
                         const GraphuqArray* out, const GraphuqArray* share, const GraphuqMask* mask,
                         void* grad_x) {
  return launch(call, [&](auto zero) {
    using T = decltype(zero);
    max_backward(call, *csr, Array<T>(*x), Array<T>(*out), Array<T>(*share), mask, static_cast<T*>(grad_x));
  });
}
