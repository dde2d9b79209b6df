// out[r, m, f] = Σ weight(e) · gate(e, m, block of f) · x[column(e), m, f] over the edges e of row r.
//
// Traffic: 4 or 8 bytes of CSR per edge, one row of x per *kept* edge, and out once. Each list of kept edges
// is summed in registers.
#include <numeric>
#include <optional>
#include <utility>

#include "kept_edges.h"

namespace graphuq {
namespace {

// Sums are in T, and x is stored as X.
template <class T, class X = T>
class Aggregation {
 public:
  Aggregation(GraphuqCall call, const GraphuqCsr& csr, const GraphuqArray& x, void* out)
      : csr_(csr),
        x_(x),
        pieces_(csr, call.threads),
        lists_(csr, pieces_, x_),
        out_(pieces_, static_cast<T*>(out), x.samples * x.width) {}

  void run(const GraphuqMask* mask) const {
    if (!mask) return plain();
    mask->temperature > 0 ? masked<RelaxedGate<T>>(*mask) : masked<HardGate<T>>(*mask);
  }

  void plain() const {
    // Adjacent samples are just more columns.
    const bool flat = x_.sample_stride == x_.width;
    const int64_t samples = flat ? 1 : x_.samples, width = flat ? x_.samples * x_.width : x_.width;
    const auto add = [&](const Batch&, const EdgeList<T, 1>& edges, const Places& outs) {
      for (int64_t sample = 0; sample < samples; ++sample) {
        gather(edges, x_.at(0, sample), x_.row_stride, 0, width, Store{outs, sample * width});
      }
    };
    for_each_batch(add, [](const Hub&) {});
  }

  template <class Gate>
  void masked(const GraphuqMask& mask) const {
    drawn<1, Gate>(mask, [](const Batch&, int64_t, Store store) { return store; }, [](const Hub&) {});
  }

  // Also Σ slope · weight · ⟨x[column], other[row]⟩: the keep logit's gradient, when x is the gradient
  // of the output and `other` was the input. It is summed per row, then over rows in order.
  double relaxed_with_slope(const GraphuqMask& mask, const Array<T>& other) const {
    std::vector<double> dots(csr_.rows + pieces_.slots());
    const auto make_emit = [&](const Batch& batch, int64_t sample, Store store) {
      return [&, sample, store](int segment, int64_t column, const Vec<T>* sums, int lanes) {
        const Piece& piece = batch.pieces[segment];
        store(segment, column, sums, lanes);
        dots[piece.slot ? csr_.rows + piece.slot : piece.row] +=
            sum_lanes(sums[1] * load(other.at(piece.row, sample) + column, lanes));
      };
    };
    drawn<2, RelaxedGate<T>>(mask, make_emit, [&](const Hub& hub) {
      hub.for_each_tail(
          [&](const Piece& tail) { dots[hub.row] += std::exchange(dots[csr_.rows + tail.slot], 0); });
    });
    return std::accumulate(dots.begin(), dots.end(), 0.0);
  }

 private:
  // Where each piece's sums go, and its row's, which a merge may be about to read.
  struct Places {
    T *pieces[Batch::kMostPieces], *rows[Batch::kMostPieces];
  };

  struct Store {
    const Places& places;
    int64_t offset;

    GRAPHUQ_INLINE void operator()(int segment, int64_t column, const Vec<T>* sums, int lanes) const {
      store(places.pieces[segment] + offset + column, sums[0], lanes);
      __builtin_prefetch(places.rows[segment] + offset + column);
    }
  };

  // Calls body(batch, its edges, where each piece's sums go). Those are merged here, and others by `merge`.
  template <class Body, class Merge>
  void for_each_batch(Body&& body, Merge&& merge) const {
    const auto take = [&](const Batch& batch, const EdgeList<T, 1>& edges) {
      Places outs;
      for (int piece = 0; piece < batch.count; ++piece) {
        outs.pieces[piece] = out_.of(batch.pieces[piece]);
        outs.rows[piece] = out_.of_row(batch.pieces[piece].row);
      }
      body(batch, edges, outs);
    };
    lists_.for_each(take, [&](const Hub& hub) { out_.merge(hub), merge(hub); });
  }

  // make_emit(batch, sample, store) says what becomes of the sums.
  template <int Sums, class Gate, class MakeEmit, class Merge>
  void drawn(const GraphuqMask& mask, MakeEmit&& make_emit, Merge&& merge) const {
    const Draws draws(mask);
    const SampleGates<Gate> gates(mask, x_.samples);
    const Blocks blocks(x_.width, mask.blocks);
    constexpr bool kIsHard = std::is_same_v<Gate, HardGate<T>>;
    std::optional<NarrowBlocks> narrow;
    if (kIsHard && NarrowBlocks::suit(blocks)) narrow.emplace(blocks);
    const bool shares_rows = x_.sample_stride == 0 && gates.are_alike() && blocks.count() == 1 &&
                             !mask.keep_loops && x_.width % kLanes == 0;

    const auto add = [&](const Batch& batch, const EdgeList<T, 1>& edges, const Places& outs) {
      DrawnBatch<T, Sums> drawn(edges, batch, draws, mask.keep_loops);
      int64_t sample = 0;
      if constexpr (std::is_same_v<Gate, HardGate<float>>) {
        for (; shares_rows && sample + kLanes <= x_.samples; sample += kLanes) {
          drawn.gather_samples(sample, gates[0], x_.data, x_.row_stride, x_.width, outs.pieces);
        }
      }
      for (; sample < x_.samples; ++sample) {
        const X* x = x_.at(0, sample);
        const Gate gate = gates[sample];
        const auto emit = make_emit(batch, sample, Store{outs, sample * x_.width});
        if (!narrow) {
          for (int64_t block = 0; block < blocks.count(); ++block) {
            gather(drawn.draw(draws.salt(sample, block), gate), x, x_.row_stride, blocks.begin(block),
                   blocks.begin(block + 1), emit);
          }
        } else if constexpr (kIsHard) {
          narrow->for_each_stretch([&](int64_t begin, int64_t end) {
            for_each_tile<T, kRegisters / 4>(begin, end, [&](auto vectors, int64_t first, int last_lanes) {
              drawn.template gather_narrow<vectors()>(*narrow, sample, gate, x, x_.row_stride, first,
                                                      last_lanes, emit);
            });
          });
        }
      }
    };
    for_each_batch(add, merge);
  }

  const GraphuqCsr& csr_;
  Array<X> x_;
  Pieces pieces_;
  EdgeLists<T> lists_;
  RowSums<T> out_;
};

}  // namespace
}  // namespace graphuq

using namespace graphuq;

int graphuq_aggregate(GraphuqCall call, const GraphuqCsr* csr, const GraphuqArray* x, int32_t bfloat16,
                      const GraphuqMask* mask, void* out) {
  return launch(call, [&](auto zero) {
    bfloat16 ? Aggregation<float, Bfloat16>(call, *csr, *x, out).run(mask)
             : Aggregation<decltype(zero)>(call, *csr, *x, out).run(mask);
  });
}

int graphuq_relaxed_backward(GraphuqCall call, const GraphuqCsr* csr, const GraphuqArray* grad,
                             const GraphuqArray* x, const GraphuqMask* mask, void* grad_x,
                             double* grad_drop) {
  return launch(call, [&](auto zero) {
    using T = decltype(zero);
    const Aggregation<T> aggregation(call, *csr, *grad, grad_x);
    *grad_drop = RelaxedGate<T>(*mask).to_drop(aggregation.relaxed_with_slope(*mask, Array<T>(*x)));
  });
}
