// Kernels over a list of edges: its grouping into rows and tiles, its mask, and the sum of its draws.
#include <atomic>
#include <numeric>
#include <utility>

#include "draws.h"
#include "launch.h"

using namespace graphuq;

namespace {

// Calls body(edge, lanes, block, levels) for each vector of the edges [begin, end) and each block.
template <class Body>
void for_each_draw(const int32_t* source, const int32_t* target, int64_t begin, int64_t end, GraphuqMask mask,
                   Body&& body) {
  mask.transposed = false;  // the ends are named here
  const Draws draws(mask);
  for (int64_t edge = begin; edge < end; edge += kLanes) {
    const int lanes = lanes_for(end - edge);
    const Words codes =
        draws.row_code(Words(load(target + edge, lanes))) + draws.column_code(load(source + edge, lanes));
    for (int64_t block = 0; block < mask.blocks; ++block) {
      body(edge, lanes, block, draws.level(codes + draws.salt(0, block)));
    }
  }
}

// A counting sort. Each part of the list counts and then places its own edges, after those of the
// parts before it, so the order is stable however many parts there are.
template <class Value>
void group(int threads, const int32_t* rows, const Value* values, int64_t edges, int64_t num_rows,
           int64_t* offsets, Value* grouped) {
  constexpr int64_t kAhead = 32;  // in edges: first for a row's counter, then for the place that it names
  // A part's counters should not outweigh its edges.
  const int64_t parts = std::clamp<int64_t>(edges / (2 * num_rows + 65536), 1, threads);
  const Scratch<int64_t> next(parts, num_rows);
  const auto start = [&](int64_t part) { return std::min(edges, part * ceil_div(edges, parts)); };

  for_each_task(parts, threads, [&](int64_t part, int) {
    int64_t* counts = fresh(next[part], num_rows);
    std::fill_n(counts, num_rows, 0);
    for (int64_t edge = start(part), end = start(part + 1); edge < end; ++edge) ++counts[rows[edge]];
  });
  int64_t placed = offsets[0] = 0;
  for (int64_t row = 0; row < num_rows; offsets[++row] = placed) {
    for (int64_t part = 0; part < parts; ++part) placed += std::exchange(next[part][row], placed);
  }
  for_each_task(parts, threads, [&](int64_t part, int) {
    int64_t* places = next[part];
    for (int64_t edge = start(part), end = start(part + 1); edge < end; ++edge) {
      if (edge + 2 * kAhead < end) {
        __builtin_prefetch(places + rows[edge + 2 * kAhead]);
        __builtin_prefetch(grouped + places[rows[edge + kAhead]]);
      }
      grouped[places[rows[edge]]++] = values[edge];
    }
  });
}

// The same within each row, whose edges go to as many streams as there are tiles.
template <class Value>
void tile(int threads, const GraphuqCsr& csr, const Value* values, int64_t sources, int64_t tiles,
          int64_t* offsets, Value* tiled) {
  const uint64_t step = (tiles << 32) / std::max<int64_t>(sources, 1);
  const int64_t bounds = csr.rows + 1;
  const Scratch<int64_t> counters(threads, tiles);
  // Calls visit(edge, count, their tile's counter) along each row, whose counters are a column of `offsets`.
  const auto for_each_edge = [&](auto&& visit) {
    const double cycles_per_row = 4.0 * csr.offsets[csr.rows] / bounds + tiles;
    for_each_run(csr.rows, cycles_per_row, threads, [&](int64_t begin, int64_t end, int thread) {
      int64_t* own = counters[thread];
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t tile = 0; tile < tiles; ++tile) own[tile] = offsets[tile * bounds + row + 1];
        for (int64_t edge = csr.offsets[row], last = csr.offsets[row + 1]; edge < last; edge += kLanes) {
          const int lanes = lanes_for(last - edge);
          const Ints tile =
              convert<int32_t>(convert<uint64_t>(Words(load(csr.columns + edge, lanes))) * step >> 32);
          // Sorted edges would each wait for the last one's count.
          if (lanes == kLanes && !sum_lanes(tile != tile[0]))
            visit(edge, kLanes, own[tile[0]]);
          else
            for (int lane = 0; lane < lanes; ++lane) visit(edge + lane, 1, own[tile[lane]]);
        }
        for (int64_t tile = 0; tile < tiles; ++tile) offsets[tile * bounds + row + 1] = own[tile];
      }
    });
  };

  std::fill_n(offsets, tiles * bounds, 0);
  for_each_edge([](int64_t, int count, int64_t& total) { total += count; });
  std::exclusive_scan(offsets, offsets + tiles * bounds, offsets, int64_t{0});
  for_each_edge([=](int64_t edge, int count, int64_t& place) {  // starts become ends
    std::memcpy(tiled + std::exchange(place, place + count), values + edge, count * sizeof(Value));
  });
}

}  // namespace

int graphuq_group_edges(GraphuqCall call, const int32_t* rows, const void* values, int64_t edges,
                        int64_t num_rows, int64_t* offsets, void* grouped) {
  return launch(call, [&](auto zero) {
    using Value = std::conditional_t<sizeof zero == 8, int64_t, int32_t>;
    group(call.threads, rows, static_cast<const Value*>(values), edges, num_rows, offsets,
          fresh(static_cast<Value*>(grouped), edges));
  });
}

int graphuq_tile_edges(GraphuqCall call, const GraphuqCsr* csr, const void* values, int64_t sources,
                       int64_t tiles, int64_t* offsets, void* tiled) {
  return launch(call, [&](auto zero) {
    using Value = std::conditional_t<sizeof zero == 8, int64_t, int32_t>;
    tile(call.threads, *csr, static_cast<const Value*>(values), sources, tiles, offsets,
         fresh(static_cast<Value*>(tiled), csr->offsets[csr->rows]));
  });
}

int graphuq_edge_mask(GraphuqCall call, const int32_t* source, const int32_t* target, int64_t edges,
                      const GraphuqMask* mask, uint8_t* kept) {
  const int32_t threshold = HardGate<float>(*mask).threshold;
  return launch(call, [&](auto) {
    for_each_run(edges, 2.0 * mask->blocks, call.threads, [&](int64_t begin, int64_t end, int) {
      for_each_draw(source, target, begin, end, *mask,
                    [&](int64_t edge, int lanes, int64_t block, Ints level) {
                      Ints keep = level >= threshold;
                      const int32_t shift = int32_t(mask->first_target - mask->first_source);
                      if (mask->keep_loops)
                        keep |= load(source + edge, lanes) == load(target + edge, lanes) + shift;
                      store_strided(kept + edge * mask->blocks + block, mask->blocks,
                                    convert<uint8_t>(keep & 1), lanes);
                    });
    });
  });
}

int graphuq_draw_sum(GraphuqCall call, const int32_t* source, const int32_t* target, int64_t edges,
                     const GraphuqMask* mask, double* sum) {
  return launch(call, [&](auto) {
    std::atomic<int64_t> total = 0;  // in integers, where order cannot matter
    for_each_run(edges, mask->blocks, call.threads, [&](int64_t begin, int64_t end, int) {
      Vec<int64_t> centred{};
      for_each_draw(source, target, begin, end, *mask, [&](int64_t, int lanes, int64_t, Ints level) {
        centred += convert<int64_t>((2 * level + 1 - kLevels) & (lane_index() < lanes));
      });
      total += sum_lanes(centred);
    });
    *sum = double(total) / (2 * kLevels);
  });
}
