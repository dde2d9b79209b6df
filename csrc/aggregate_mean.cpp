// out[r, m, f] = the mean of weight(e) · x[column(e), m, f] over the edges e of row r that f's block keeps.
//
// Traffic: that of a sum, and one count per row, sample and block. A list of kept edges knows its lengths
// before it is summed, so the sums are divided on their way out of the registers.
#include "kept_edges.h"

namespace graphuq {
namespace {

template <class T>
void aggregate_mean(GraphuqCall call, const GraphuqCsr& csr, const Array<T> x, const GraphuqMask* mask,
                    T* out, T* counts) {
  const Pieces pieces(csr, call.threads);
  const Blocks blocks(x.width, mask ? mask->blocks : 1);
  const RowSums<T> means(pieces, out, x.samples * x.width), kept(pieces, counts, x.samples * blocks.count());

  const auto average = [&](const Batch& batch, const EdgeList<T, 1>& edges, int64_t sample, int64_t block) {
    T *outs[Batch::kMostPieces], shares[Batch::kMostPieces];
    for (int segment = 0; segment < batch.count; ++segment) {
      const int count = edges.length(segment);
      kept.of(batch.pieces[segment])[sample * blocks.count() + block] = count;
      outs[segment] = means.of(batch.pieces[segment]) + sample * x.width;
      shares[segment] = T(1) / std::max(count, 1);
    }
    gather(edges, x.at(0, sample), x.row_stride, blocks.begin(block), blocks.begin(block + 1),
           [&](int segment, int64_t column, const Vec<T>* sums, int lanes) {
             store(outs[segment] + column, sums[0] * shares[segment], lanes);
           });
  };
  EdgeLists<T>(csr, pieces, x).for_each_kept(mask, blocks, average, [&](const Hub& hub) {
    for (int64_t sample = 0, run = 0; sample < x.samples; ++sample) {
      for (int64_t block = 0, first = sample * x.width; block < blocks.count(); ++block, ++run) {
        merge_means(means, hub, first + blocks.begin(block), first + blocks.begin(block + 1),
                    [&](const Piece& piece) { return kept.of(piece)[run]; });
      }
    }
    kept.merge(hub);
  });
}

}  // namespace
}  // namespace graphuq

using namespace graphuq;

int graphuq_aggregate_mean(GraphuqCall call, const GraphuqCsr* csr, const GraphuqArray* x,
                           const GraphuqMask* mask, void* out, void* counts) {
  return launch(call, [&](auto zero) {
    using T = decltype(zero);
    aggregate_mean(call, *csr, Array<T>(*x), mask, static_cast<T*>(out), static_cast<T*>(counts));
  });
}
