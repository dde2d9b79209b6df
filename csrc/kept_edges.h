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

// A batch's edges, hashed, and the lists that gates make of them. Each piece is one segment.
template <class T, int Sums>
class DrawnBatch {
 public:
  DrawnBatch(const EdgeList<T, 1>& edges, const Batch& batch, const Draws& draws, bool keep_loops)
      : edges_(edges), draws_(draws), count_(batch.edges()), keep_loops_(keep_loops) {
    uint32_t* row_codes = reinterpret_cast<uint32_t*>(kept_columns_);
    spread(row_codes, [&](int segment) { return draws.row_code(uint32_t(batch.pieces[segment].row)); });
    if (keep_loops)
      spread(undrawn_, [&](int segment) { return draws.loop_of(int32_t(batch.pieces[segment].row)); });
    for (int edge = 0; edge < count_; edge += kLanes) {
      const Ints column = load(edges.columns + edge, lanes_for(count_ - edge));
      store(codes_ + edge, load(row_codes + edge) + draws.column_code(column));
      if (keep_loops) store(undrawn_ + edge, load(undrawn_ + edge) == column);
    }
  }

  // The kept edges alone.
  EdgeList<T, 1> draw(uint32_t salt, const HardGate<T> gate) {
    const Draws draws = draws_;
    const int32_t* columns = edges_.columns;
    const T* weights = edges_.weights[0];
    uint32_t kept_bits[kListSize / kLanes];
    int kept_before[kListSize / kLanes], kept = 0;
    const auto compact = [&, keep_loops = keep_loops_](int edge, int lanes) __attribute__((always_inline)) {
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
    return {kept_columns_, {weights_[0]}, kept_ends_, edges_.segments, edges_.prefetch};
  }

  // Every edge, weighted by its gate and, for a second sum, by the gate's slope.
  EdgeList<T, Sums> draw(uint32_t salt, const RelaxedGate<T> gate) {
    const Draws draws = draws_;
    for (int edge = 0; edge < count_; edge += kLanes) {
      const Ints level = draws.level(load(codes_ + edge) + salt);
      const Vec<T> weight = load(edges_.weights[0] + edge, lanes_for(count_ - edge));
      const Vec<T> value = gate.value(level), slope = gate.slope(level);
      store(weights_[0] + edge, select(undrawn(edge), weight, weight * value));
      if constexpr (Sums == 2) store(weights_[1] + edge, select(undrawn(edge), Vec<T>{}, weight * slope));
    }
    EdgeList<T, Sums> list{edges_.columns, {}, edges_.ends, edges_.segments, edges_.prefetch};
    for (int sum = 0; sum < Sums; ++sum) list.weights[sum] = weights_[sum];
    return list;
  }

  // For blocks no wider than a vector, compacting costs more than it saves, and the hardware fetches whole
  // rows anyway. So each edge gets a lane mask for each of the `Vectors` vectors of columns from `first`,
  // and one walk serves all their blocks.
  template <int Vectors, class X, class Emit>
  void gather_narrow(const BlockLanes& blocks, int64_t sample, const HardGate<T> gate, const X* x,
                     int64_t stride, int64_t first, int last_lanes, const Emit& emit) {
    const Draws draws = draws_;
    const EdgeList<T, 1> edges = edges_;
    alignas(64) uint16_t kept_lanes[Vectors][kListSize];
    for (int edge = 0; edge < count_; edge += kLanes) {
      const Vec<T> weight = load(edges.weights[0] + edge, lanes_for(count_ - edge));
      store(weights_[0] + edge, select(undrawn(edge), weight, weight * gate.scale));
    }
    for (int vector = 0; vector < Vectors; ++vector) {
      bool is_first = true;
      blocks.for_each_in(first / kLanes + vector, [&](int64_t block, uint16_t lanes) {
        const uint32_t salt = draws.salt(sample, block);
        for (int edge = 0, count = count_; edge < count; edge += kLanes) {
          const Ints kept = draws.level(load(codes_ + edge) + salt) >= gate.threshold;
          const auto bits = convert<uint16_t>(kept | undrawn(edge)) & lanes;
          store(kept_lanes[vector] + edge, is_first ? bits : bits | load(kept_lanes[vector] + edge));
        }
        is_first = false;
      });
    }

    for (int64_t segment = 0, edge = 0; segment < edges.segments; ++segment) {
      Vec<T> sums[Vectors] = {};
      for (const int64_t end = edges.ends[segment]; edge < end; ++edge) {
        if (edges.prefetch) __builtin_prefetch(x + first + edges.columns[edge + kPrefetchEdges] * stride);
        const X* row = x + first + edges.columns[edge] * stride;
#pragma GCC unroll 8
        for (int vector = 0; vector < Vectors; ++vector) {
          const X* from = row + vector * kLanes;
          const Vec<T> values = vector == Vectors - 1 ? load(from, last_lanes) : load(from);
          sums[vector] =
              multiply_add_where(kept_lanes[vector][edge], splat(weights_[0][edge]), values, sums[vector]);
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
  // Gives each edge its segment's value.
  template <class Word, class ValueOf>
  GRAPHUQ_INLINE void spread(Word* values, ValueOf&& value_of) const {
    for (int segment = 0, edge = 0; segment < edges_.segments; edge = edges_.ends[segment++]) {
      const Vec<Word> value = splat(value_of(segment));
      do {  // overshooting is cheaper than mispredicting a short row's end
        for (int i = 0; i < 4; ++i, edge += kLanes) store(values + edge, value);
      } while (edge < edges_.ends[segment]);
    }
  }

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
        is_far_(x.rows * x.row_stride * int64_t(sizeof(X)) > kNearCacheBytes),
        ones_(csr.weights ? 0 : kPieceEdges, 1) {}

  // Calls body(batch, its edges).
  template <class Body>
  void for_each(Body&& body) const {
    pieces_.for_each_batch(cycles_per_edge_, [&](const Batch& batch, int) {
      int32_t ends[Batch::kMostPieces];
      for (int piece = 0; piece < batch.count; ++piece)
        ends[piece] = int32_t(batch.pieces[piece].end - batch.begin());
      const T* weights = csr_.weights ? static_cast<const T*>(csr_.weights) + batch.begin() : ones_.data();
      const bool prefetch =
          is_far_ && batch.begin() + batch.edges() + kPrefetchEdges <= csr_.offsets[csr_.rows];
      body(batch, EdgeList<T, 1>{csr_.columns + batch.begin(), {weights}, ends, batch.count, prefetch});
    });
  }

  // Calls body(batch, the edges that a hard mask keeps, sample, block).
  template <class Body>
  void for_each_kept(const GraphuqMask* mask, const Blocks& blocks, Body&& body) const {
    if (!mask) {
      return for_each([&](const Batch& batch, const EdgeList<T, 1>& edges) {
        for (int64_t sample = 0; blocks.count() && sample < samples_; ++sample) body(batch, edges, sample, 0);
      });
    }
    const Draws draws(*mask);
    const SampleGates<HardGate<T>> gates(*mask, samples_);
    for_each([&](const Batch& batch, const EdgeList<T, 1>& edges) {
      DrawnBatch<T, 1> drawn(edges, batch, draws, mask->keep_loops);
      for (int64_t sample = 0; sample < samples_; ++sample) {
        for (int64_t block = 0; block < blocks.count(); ++block)
          body(batch, drawn.draw(draws.salt(sample, block), gates[sample]), sample, block);
      }
    });
  }

 private:
  static constexpr int64_t kNearCacheBytes = 512 << 10;

  const GraphuqCsr& csr_;
  const Pieces& pieces_;
  int64_t samples_;
  double cycles_per_edge_;
  bool is_far_;
  std::vector<T> ones_;
};

}  // namespace graphuq
