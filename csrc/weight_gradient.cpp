// grad_weight[e] = Σ gate(e, m, block of f) · grad[row(e), m, f] · x[column(e), m, f] over m and f.
//
// Traffic: one row of x and 8 bytes per edge; the row of grad stays in L1. A vector of edges is taken at
// once, whatever their rows, so that their inner products share one reduction and their gates one draw.
#include "kept_edges.h"

namespace graphuq {
namespace {

// Lane i is the inner product of grad[rows[i]] and x[columns[i]] over the columns [begin, end).
template <class T>
GRAPHUQ_INLINE Vec<T> dots(const T* grad, int64_t grad_stride, const int32_t* rows, const T* x,
                           int64_t stride, const int32_t* columns, int64_t begin, int64_t end, Reach reach) {
  Vec<T> sums[kLanes] = {};
  for_each_tile<T, 4>(
      begin, end, [&](auto vectors, int64_t first, int last_lanes) __attribute__((always_inline)) {
        constexpr int kVectors = vectors();
#pragma GCC unroll 16
        for (int edge = 0; edge < kLanes; ++edge) {
          request_row<kVectors * sizeof(Vec<T>)>(reach, columns + edge, x + first, stride);
          const T *own = grad + rows[edge] * grad_stride + first, *other = x + columns[edge] * stride + first;
#pragma GCC unroll 4
          for (int at = 0; at < kVectors * kLanes; at += kLanes) {
            const auto of = [&](const T* row) {
              return at + kLanes < kVectors * kLanes ? load(row + at) : load(row + at, last_lanes);
            };
            sums[edge] = multiply_add(of(own), of(other), sums[edge]);
          }
        }
      });
  return sum_each(sums);
}

// `gates(rows, columns, sample, block)` gives the factors of a vector of edges.
template <class T, class Gates>
void weight_gradient(GraphuqCall call, const GraphuqCsr& csr, const Array<T> grad, const Array<T> x,
                     const Blocks blocks, T* out, Gates&& gates) {
  const auto add_batch = [&](const Batch& batch, const EdgeList<T, 1>& edges) {
    alignas(64) int32_t rows[kListSize];
    alignas(64) T sums[kListSize];
    spread(edges, rows, [&](int segment) { return int32_t(batch.pieces[segment].row); });
    store(rows + batch.edges(), Ints{});  // to fill the last vector
    const int32_t* columns = edges.columns;
    for (int edge = 0; edge < batch.edges(); edge += kLanes) {
      edges.request_edges(edge);
      Vec<T> sum{};
      for (int64_t sample = 0; sample < x.samples; ++sample) {
        for (int64_t block = 0; block < blocks.count(); ++block) {
          const Vec<T> gate = gates(load(rows + edge), load(columns + edge), sample, block);
          const Vec<T> product =
              dots(grad.at(0, sample), grad.row_stride, rows + edge, x.at(0, sample), x.row_stride,
                   columns + edge, blocks.begin(block), blocks.begin(block + 1), edges.reach);
          sum = gate != 0 ? sum + gate * product : sum;
        }
      }
      store(sums + edge, sum);
    }
    if (!csr.visits) return void(std::copy_n(sums, batch.edges(), out + batch.pieces[0].begin));
    for (int segment = 0, edge = 0; segment < batch.count; edge = edges.ends[segment++])
      std::copy_n(sums + edge, edges.length(segment), out + batch.pieces[segment].begin);
  };
  const Pieces pieces(csr, call.threads);
  EdgeLists<T>(csr, pieces, x).for_each(add_batch, [](const Hub&) {});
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
                      fresh(static_cast<T*>(grad_weights), count_edges(*csr)), gates);
    };
    if (!mask) return run([](auto...) { return splat(T(1)); });
    mask->temperature > 0 ? run(gates_of<RelaxedGate<T>>(*mask, x->samples))
                          : run(gates_of<HardGate<T>>(*mask, x->samples));
  });
}
