// grad_weight[e] = Σ gate(e, m, block of f) · grad[row(e), m, f] · x[column(e), m, f] over m and f.
//
// Traffic: one row of x and 8 bytes per edge; the row of grad stays in L1. A vector of edges is taken at
// once, whatever their rows, so that their inner products share one reduction and their gates one draw.
#include "blocks.h"
#include "draws.h"
#include "pieces.h"

namespace graphuq {
namespace {

// Lane i is the inner product of a[i] and b[i] over the columns [begin, end).
template <class T>
GRAPHUQ_INLINE Vec<T> dots(const T* const* a, const T* const* b, int64_t begin, int64_t end) {
  Vec<T> sums[kLanes] = {}, total{};
  for (int64_t first = begin; first < end; first += kLanes) {
    const int lanes = lanes_for(end - first);
#pragma GCC unroll 16
    for (int edge = 0; edge < kLanes; ++edge)
      sums[edge] = multiply_add(load(a[edge] + first, lanes), load(b[edge] + first, lanes), sums[edge]);
  }
  transpose(sums);
  for (const Vec<T>& sum : sums) total += sum;
  return total;
}

// `gates(rows, columns, sample, block)` gives the factors of a vector of edges.
template <class T, class Gates>
void weight_gradient(GraphuqCall call, const GraphuqCsr& csr, const Array<T> grad, const Array<T> x,
                     const Blocks blocks, T* out, Gates&& gates) {
  const auto add_batch = [&](const Batch& batch, int) {
    int32_t rows[kPieceEdges];
    for (const Piece* piece = batch.pieces; piece < batch.pieces + batch.count; ++piece)
      std::fill(rows + (piece->begin - batch.begin()), rows + (piece->end - batch.begin()), piece->row);
    for (int edge = 0; edge < batch.edges(); edge += kLanes) {
      const int lanes = lanes_for(batch.edges() - edge);
      const Ints row = load(rows + edge, lanes), column = load(csr.columns + batch.begin() + edge, lanes);
      Vec<T> sum{};
      for (int64_t sample = 0; sample < x.samples; ++sample) {
        const T *grads[kLanes], *inputs[kLanes];
        for (int lane = 0; lane < kLanes; ++lane)
          grads[lane] = grad.at(row[lane], sample), inputs[lane] = x.at(column[lane], sample);
        for (int64_t block = 0; block < blocks.count(); ++block) {
          const Vec<T> gate = gates(row, column, sample, block);
          const Vec<T> product = dots(grads, inputs, blocks.begin(block), blocks.begin(block + 1));
          sum = gate != 0 ? sum + gate * product : sum;
        }
      }
      store(out + batch.begin() + edge, sum, lanes);
    }
  };
  Pieces(csr, call.threads).for_each_batch(8.0 * x.samples * ceil_div(x.width, kLanes), add_batch);
}

template <class Gate>
auto gates_of(const GraphuqMask& mask, int64_t samples) {
  return [draws = Draws(mask), gates = SampleGates<Gate>(mask, samples), keep_loops = mask.keep_loops](
             Ints row, Ints column, int64_t sample, int64_t block) {
    const Words code = draws.row_code(Words(row)) + draws.column_code(column);
    const auto value = gates[sample].value(draws.level(code + draws.salt(sample, block)));
    return keep_loops ? select(draws.loop_of(row) == column, splat(Lane<decltype(value)>(1)), value) : value;
  };
}

}  // namespace
}  // namespace graphuq

using namespace graphuq;

int graphuq_weight_gradient(GraphuqCall call, const GraphuqCsr* csr, const GraphuqArray* grad,
                            const GraphuqArray* x, const GraphuqMask* mask, void* grad_weights) {
  return launch(call, [&](auto zero) {
    using T = decltype(zero);
    const auto run = [&](auto gates) {
      weight_gradient(call, *csr, Array<T>(*grad), Array<T>(*x), Blocks(x->width, mask ? mask->blocks : 1),
                      static_cast<T*>(grad_weights), gates);
    };
    if (!mask) return run([](auto...) { return splat(T(1)); });
    mask->temperature > 0 ? run(gates_of<RelaxedGate<T>>(*mask, x->samples))
                          : run(gates_of<HardGate<T>>(*mask, x->samples));
  });
}
