// From a CSR and a mask to the lists of edges that aggregation walks.
//
// A batch of rows is hashed once. Then each (sample, block) draws it a vector of edges at a time, and
// compacts the kept ones into a list in L1, so nothing branches on a draw.
#pragma once

#include "blocks.h"
#include "draws.h"
#include "gather.h"
#include "pieces.h"

namespace graphuq {

constexpr int kListSize = kPieceEdges + 96;  // room to overshoot, in whole cache lines

// Gives each edge its segment's value.
template <class List, class Word, class ValueOf>
GRAPHUQ_INLINE void spread(const List& edges, Word* values, ValueOf&& value_of) {
  for (int segment = 0, edge = 0; segment < edges.segments; edge = edges.ends[segment++]) {
    const Vec<Word> value = splat(value_of(segment));
    do {  // overshooting is cheaper than mispredicting a short row's end
      for (int i = 0; i < 4; ++i, edge += kLanes) store(values + edge, value);
    } while (edge < edges.ends[segment]);
  }
}

// A batch's edges, hashed, and the lists that gates make of them. Each piece is one segment.
template <class T, int Sums>
class DrawnBatch {
 public:
  DrawnBatch(const EdgeList<T, 1>& edges, const Batch& batch, const Draws& draws, bool keep_loops)
      : edges_(edges), draws_(draws), count_(batch.edges()), keep_loops_(keep_loops) {
    uint32_t* row_codes = reinterpret_cast<uint32_t*>(kept_columns_);
    spread(edges, row_codes,
           [&](int segment) { return draws.row_code(uint32_t(batch.pieces[segment].row)); });
    if (keep_loops)
      spread(edges, undrawn_, [&](int segment) { return draws.loop_of(int32_t(batch.pieces[segment].row)); });
    for (int edge = 0; edge < count_; edge += kLanes) {
      __builtin_prefetch(edges.columns + edge + kPieceEdges);  // the next batch's
      const Ints column = load(edges.columns + edge, lanes_for(count_ - edge));
      store(codes_ + edge, load(row_codes + edge) + draws.column_code(column));
      if (keep_loops) store(undrawn_ + edge, load(undrawn_ + edge) == column);
    }
  }

  // Of a vector of edges.
  GRAPHUQ_INLINE Vec<T> gates(int edge, uint32_t salt, const HardGate<T> gate) const {
    return select(undrawn(edge), splat(T(1)), gate.value(draws_.level(load(codes_ + edge) + salt)));
  }

  // The kept edges alone.
  EdgeList<T, 1> draw(uint32_t salt, const HardGate<T> gate) {
    const Draws draws = draws_;
    const int32_t* columns = edges_.columns;
    const T* weights = edges_.weights[0];
    uint32_t kept_bits[kListSize / kLanes];
    int kept_before[kListSize / kLanes], kept = 0;
    const auto compact = [&, keep_loops = keep_loops_](int edge, int lanes) __attribute__((always_inline)) {
      __builtin_prefetch(weights + edge + kPieceEdges);
      Ints level = draws.level(load(codes_ + edge) + salt);
      Vec<T> weight = load(weights + edge, lanes), scale = splat(gate.scale);
      if (keep_loops) {
        level |= undrawn(edge) & kLevels;
        scale = select(undrawn(edge), splat(T(1)), scale);
      }
      const uint32_t bits = bits_at_least(level, splat(gate.threshold)) & ((1u << lanes) - 1);
      store_compacted(kept_columns_ + kept, load(columns + edge, lanes), bits);
      store_compacted(weights_[0] + kept, weight * scale, bits);
      kept_bits[edge / kLanes] = bits;
      kept_before[edge / kLanes] = kept;
      kept += count_bits(bits);
    };
    const int whole = count_ / kLanes * kLanes;
    for (int edge = 0; edge < whole; edge += kLanes) compact(edge, kLanes);
    compact(whole, count_ - whole);
    std::fill_n(kept_columns_ + kept, kPrefetchEdges, 0);

    for (int segment = 0; segment < edges_.segments; ++segment) {
      const uint32_t vector = uint32_t(edges_.ends[segment]) / kLanes,
                     lane = uint32_t(edges_.ends[segment]) % kLanes;
      kept_ends_[segment] = kept_before[vector] + count_bits(kept_bits[vector] & ((1u << lane) - 1));
    }
    return {kept_columns_, {weights_[0]}, kept_ends_, edges_.segments, edges_.reach};
  }

  // Every edge, weighted by its gate and, for a second sum, by the gate's slope.
  EdgeList<T, Sums> draw(uint32_t salt, const RelaxedGate<T> gate) {
    const Draws draws = draws_;
    const int count = count_;
    T* steps = weights_[0];
    for (int edge = 0; edge < count; edge += kLanes)
      store(steps + edge, gate.odds(draws.level(load(codes_ + edge) + salt)));
    for (int edge = 0; edge < count; edge += kLanes) store(steps + edge, gate.logit(load(steps + edge)));
    for (int edge = 0; edge < count; edge += kLanes) {
      __builtin_prefetch(edges_.weights[0] + edge + kPieceEdges);
      const Vec<T> weight = load(edges_.weights[0] + edge, lanes_for(count - edge));
      const Logistic<Vec<T>> logistic(load(steps + edge));
      const Vec<T> value = logistic.sigmoid, slope = gate.slope(logistic);
      store(weights_[0] + edge, select(undrawn(edge), weight, weight * value));
      if constexpr (Sums == 2) store(weights_[1] + edge, select(undrawn(edge), Vec<T>{}, weight * slope));
    }
    EdgeList<T, Sums> list{edges_.columns, {}, edges_.ends, edges_.segments, edges_.reach};
    for (int sum = 0; sum < Sums; ++sum) list.weights[sum] = weights_[sum];
    return list;
  }

  // For blocks no wider than a vector, compacting costs more than it saves, and the hardware fetches whole
  // rows anyway. So one walk serves all the blocks of `Vectors` vectors of columns from `first`. An edge
  // draws them all in one vector, while it waits for its row.
  template <int Vectors, class X, class Emit>
  __attribute__((noinline)) void gather_narrow(const NarrowBlocks& blocks, int64_t sample,
                                               const HardGate<T> gate, const X* x, int64_t stride,
                                               int64_t first, int last_lanes, const Emit emit) {
    const Draws draws = draws_;
    const EdgeList<T, 1> edges = edges_;
    int32_t* thresholds = kept_columns_;
    for (int edge = 0, count = count_; edge < count; edge += kLanes) {
      __builtin_prefetch(edges.weights[0] + edge + kPieceEdges);
      const Vec<T> weight = load(edges.weights[0] + edge, lanes_for(count - edge));
      store(weights_[0] + edge, select(undrawn(edge), weight, weight * gate.scale));
      store(thresholds + edge, ~undrawn(edge) & gate.threshold);
    }
    const int32_t first_block = blocks.blocks_from(first)[0];
    const Words salts = draws.block_salts(sample, first_block);
    Ints own_block[Vectors];
    for (int vector = 0; vector < Vectors; ++vector)
      own_block[vector] = blocks.blocks_from(first + vector * kLanes) - first_block;

    x += first;
    for (int64_t segment = 0, edge = 0; segment < edges.segments; ++segment) {
      Vec<T> sums[Vectors] = {};
      for (const int64_t end = edges.ends[segment]; edge < end; ++edge) {
        request_row<Vectors * kLanes * sizeof(X)>(edges.reach, edges.columns + edge, x, stride);
        const X* row = x + edges.columns[edge] * stride;
        const Ints levels = draws.level(codes_[edge] + salts), threshold = splat(thresholds[edge]);
        const Vec<T> weight = splat(weights_[0][edge]);
#pragma GCC unroll 8
        for (int vector = 0; vector < Vectors; ++vector) {
          const X* from = row + vector * kLanes;
          const Vec<T> values = vector == Vectors - 1 ? load(from, last_lanes) : load(from);
          sums[vector] = multiply_add_if_at_least(permute(levels, own_block[vector]), threshold, weight,
                                                  values, sums[vector]);
        }
      }
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector) {
        emit(segment, first + vector * kLanes, sums + vector, vector == Vectors - 1 ? last_lanes : kLanes);
      }
    }
  }

  // For a vector of samples of one x, as in dropout on sparse features. Three rows have only eight subsets,
  // so their sums are tabulated once, and each sample adds the one that its three draws name.
  template <class X>
  __attribute__((noinline)) void gather_samples(int64_t first_sample, const HardGate<T> gate, const X* x,
                                                int64_t stride, int64_t width, T* const* outs) const {
    constexpr int kRows = 3;
    const Draws draws = draws_;
    const EdgeList<T, 1> edges = edges_;
    const Words salts = draws.sample_salts(first_sample);
    // Drawn in a loop of their own, or the sums would wait for each hash. They are offsets into the table.
    alignas(64) uint16_t subsets[kPieceEdges / kRows + Batch::kMostPieces][kLanes];
    for (int segment = 0, edge = 0, group = 0; segment < edges.segments; edge = edges.ends[segment++]) {
      for (const int end = edges.ends[segment]; edge < end; edge += kRows) {
        Ints subset{};
        for (int row = 0; row < kRows; ++row) {
          const Ints kept =
              draws.level(codes_[edge + row] + salts) >= (edge + row < end ? gate.threshold : kLevels);
          subset = kept ? subset | kLanes << row : subset;
        }
        store(subsets[group++], convert<uint16_t>(subset));
      }
    }

    alignas(64) T table[kLanes << kRows] = {};
    for (int64_t first = 0; first < width; first += kLanes) {
      for (int segment = 0, edge = 0, group = 0; segment < edges.segments; edge = edges.ends[segment++]) {
        Vec<T> sums[kLanes] = {};
        for (const int end = edges.ends[segment]; edge < end; edge += kRows, ++group) {
          Vec<T> entries[1 << kRows];
#pragma GCC unroll 4
          for (int row = 0; row < kRows; ++row) {
            const int at = std::min(edge + row, end - 1), bit = 1 << row;
            entries[bit] = load(x + first + edges.columns[at] * stride) * (edges.weights[0][at] * gate.scale);
            for (int rest = 1; rest < bit; ++rest) entries[bit + rest] = entries[bit] + entries[rest];
          }
          for (int subset = 1; subset < 1 << kRows; ++subset) store(table + subset * kLanes, entries[subset]);
#pragma GCC unroll 16
          for (int sample = 0; sample < kLanes; ++sample)
            sums[sample] += load(table + subsets[group][sample]);
        }
        T* out = outs[segment] + first_sample * width + first;
#pragma GCC unroll 16
        for (int sample = 0; sample < kLanes; ++sample) store(out + sample * width, sums[sample]);
      }
    }
  }

 private:
  GRAPHUQ_INLINE Ints undrawn(int edge) const { return keep_loops_ ? load(undrawn_ + edge) : Ints{}; }

  const EdgeList<T, 1> edges_;
  const Draws& draws_;
  const int count_;
  const bool keep_loops_;
  alignas(64) uint32_t codes_[kListSize];
  alignas(64) int32_t undrawn_[kListSize];  // all ones for a loop that is always kept
  alignas(64) int32_t kept_columns_[kListSize];
  alignas(64) T weights_[Sums][kListSize];
  int32_t kept_ends_[Batch::kMostPieces];
};

// The batches of a CSR as lists, for a kernel that gathers rows of x.
template <class T>
class EdgeLists {
 public:
  template <class X>
  EdgeLists(const GraphuqCsr& csr, const Pieces& pieces, const Array<X>& x)
      : csr_(csr),
        pieces_(pieces),
        samples_(x.samples),
        cycles_per_edge_(2.0 * x.samples * ceil_div(x.width, kLanes)),
        reach_(reach_of(x, csr.tiles)),
        ones_(csr.weights ? 0 : kPieceEdges, 1) {}

  // Calls body(batch, its edges), and merge(hub) on whatever was cut. kPrefetchEdges and a vector more of
  // columns can be read past their end.
  template <class Body, class Merge>
  void for_each(Body&& body, Merge&& merge) const {
    const T* weights = static_cast<const T*>(csr_.weights);
    const auto take = [&](const Batch& batch, int) {
      const int64_t begin = batch.pieces[0].begin;
      EdgeList<T, 1> edges{
          csr_.columns + begin, {weights ? weights + begin : ones_.data()}, batch.ends, batch.count, reach_};
      alignas(64) int32_t own_columns[kListSize];
      alignas(64) T own_weights[kListSize];
      if (csr_.visits || begin + batch.edges() + kPrefetchEdges + kLanes > count_edges(csr_)) {
        edges.columns = side_by_side(batch, csr_.columns, own_columns);
        std::fill_n(own_columns + batch.edges(), kPrefetchEdges + kLanes, 0);
        if (weights) edges.weights[0] = side_by_side(batch, weights, own_weights);
      }
      body(batch, edges);
    };
    pieces_.for_each_batch(cycles_per_edge_, take, merge);
  }

  // Calls body(batch, the edges that a hard mask keeps, sample, block).
  template <class Body, class Merge>
  void for_each_kept(const GraphuqMask* mask, const Blocks& blocks, Body&& body, Merge&& merge) const {
    const auto keep_all = [&](const Batch& batch, const EdgeList<T, 1>& edges) {
      for (int64_t sample = 0; blocks.count() && sample < samples_; ++sample) body(batch, edges, sample, 0);
    };
    if (!mask) return for_each(keep_all, merge);
    const Draws draws(*mask);
    const SampleGates<HardGate<T>> gates(*mask, samples_);
    const auto draw = [&](const Batch& batch, const EdgeList<T, 1>& edges) {
      DrawnBatch<T, 1> drawn(edges, batch, draws, mask->keep_loops);
      for (int64_t sample = 0; sample < samples_; ++sample) {
        for (int64_t block = 0; block < blocks.count(); ++block)
          body(batch, drawn.draw(draws.salt(sample, block), gates[sample]), sample, block);
      }
    };
    for_each(draw, merge);
  }

 private:
  // Requests cost about as much as summing a row of one line, and pay there only once it is further away.
  template <class X>
  static Reach reach_of(const Array<X>& x, int64_t tiles) {
    constexpr int64_t kNearBytes = 512 << 10, kSharedBytes = 16 << 20;
    const int64_t bytes = x.rows * x.row_bytes() / tiles;
    if (bytes > kSharedBytes) return Reach::kFar;
    return bytes > (x.row_bytes() > kLineBytes ? kNearBytes : kSharedBytes / 2) ? Reach::kShared
                                                                                : Reach::kNear;
  }

  // The entries of a batch's pieces, with no gaps. It may write a vector more.
  template <class Entry>
  static const Entry* side_by_side(const Batch& batch, const Entry* entries, Entry* copy) {
    Entry* to = copy;
    for (const Piece* piece = batch.pieces; piece < batch.pieces + batch.count; to += piece++->length()) {
      for (int edge = 0, length = piece->length(); edge < length; edge += kLanes)
        store(to + edge, load(entries + piece->begin + edge, lanes_for(length - edge)));
    }
    return copy;
  }

  const GraphuqCsr& csr_;
  const Pieces& pieces_;
  int64_t samples_;
  double cycles_per_edge_;
  Reach reach_;
  std::vector<T> ones_;
};

}  // namespace graphuq
