// Sharing the rows of a CSR among threads, hubs included, without letting the thread count reach a sum.
//
// A row longer than kPieceEdges is cut at each multiple of kPieceEdges in the edge array. Its head goes
// where the whole row would; the tail piece that starts at cut c goes to scratch slot c. The kernel then
// merges each hub's pieces in order. The cuts follow from the offsets alone, so there is no plan to store.
//
// A dense graph's CSR comes in tiles of sources, which are walked one after another. In each but the first, a
// row's head goes to a spare slot and is merged at once, as the tail of a hub of two. So a kernel that can
// merge a hub need know nothing of tiles.
#pragma once

#include <utility>

#include "launch.h"

namespace graphuq {

constexpr int64_t kPieceEdges = 1024;

struct Piece {
  int64_t row, begin, end;
  int64_t slot;  // 0 for a whole row or a hub's head, since no tail starts at edge 0

  int length() const { return int(end - begin); }
};

// The pieces of a row that was cut, as far as is needed to find their results.
struct Hub {
  int64_t row, first_tail, end_tail;

  Piece head() const { return {row, 0, 0, 0}; }

  template <class Body>
  GRAPHUQ_INLINE void for_each_tail(Body&& body) const {
    for (int64_t slot = first_tail; slot < end_tail; ++slot) body(Piece{row, 0, 0, slot});
  }

  template <class Body>
  GRAPHUQ_INLINE void for_each_piece(Body&& body) const {
    body(head());
    for_each_tail(body);
  }
};

// Pieces with at most kPieceEdges edges in all, so that short rows can share vectors.
struct Batch {
  static constexpr int kMostPieces = 128;

  Piece pieces[kMostPieces];
  int32_t ends[kMostPieces];  // of each piece, were their edges side by side
  int count;

  int edges() const { return ends[count - 1]; }
};

// The pieces of one tile's rows.
class Tile {
 public:
  Tile(const GraphuqCsr& csr, int64_t tile)
      : offsets_(csr.offsets + tile * (csr.rows + 1)), rows_(csr.rows) {}

  int64_t work() const { return place_of(rows_, offsets_[rows_]); }

  // Calls body(piece) for those that start in one of `tasks` equal shares of the work.
  template <class Body>
  GRAPHUQ_INLINE void for_each_in_share(int64_t task, int64_t tasks, Body&& body) const {
    if (rows_ == 0) return;
    const int64_t share = ceil_div(work(), tasks), begin = task * share, end = begin + share;
    int64_t row = last_row_by(begin);
    const auto if_due = [&](const Piece& piece) __attribute__((always_inline)) {
      const int64_t place = place_of(row, piece.begin);
      if (begin <= place && place < end) body(piece);
    };
    for (; row < rows_ && place_of(row, offsets_[row]) < end; ++row) for_each_of(row, if_due);
  }

  template <class Body>
  GRAPHUQ_INLINE void for_each_of(int64_t row, Body&& body) const {
    const int64_t last = offsets_[row + 1];
    Piece piece{row, offsets_[row], last, 0};
    if (is_hub(row)) piece.end = round_up(piece.begin + 1, kPieceEdges);
    for (body(piece); piece.end < last; body(piece))
      piece = {row, piece.end, std::min(last, piece.end + kPieceEdges), piece.end / kPieceEdges};
  }

  std::vector<Hub> hubs() const {
    constexpr int64_t kStep = 16;  // so many rows together are mostly too short to hold one
    std::vector<Hub> hubs;
    for (int64_t first = 0; first < rows_; first += kStep) {
      const int64_t end = std::min(rows_, first + kStep);
      if (offsets_[end] - offsets_[first] <= kPieceEdges) continue;
      for (int64_t row = first; row < end; ++row) {
        if (is_hub(row))
          hubs.push_back({row, offsets_[row] / kPieceEdges + 1, ceil_div(offsets_[row + 1], kPieceEdges)});
      }
    }
    return hubs;
  }

 private:
  static constexpr int64_t kRowCost = 8;  // in edges

  bool is_hub(int64_t row) const { return offsets_[row + 1] - offsets_[row] > kPieceEdges; }

  // A place in the work counts the edges and the rows before it.
  int64_t place_of(int64_t row, int64_t edge) const { return edge - offsets_[0] + kRowCost * row; }

  int64_t last_row_by(int64_t place) const {
    int64_t row = 0;
    for (int64_t high = rows_; high - row > 1;) {
      const int64_t middle = (row + high) / 2;
      (place_of(middle, offsets_[middle]) <= place ? row : high) = middle;
    }
    return row;
  }

  const int64_t* offsets_;
  int64_t rows_;
};

inline int64_t count_edges(const GraphuqCsr& csr) { return csr.offsets[csr.tiles * (csr.rows + 1) - 1]; }

class Pieces {
 public:
  Pieces(const GraphuqCsr& csr, int threads)
      : csr_(csr), threads_(threads), cuts_(ceil_div(count_edges(csr), kPieceEdges)) {}

  int64_t rows() const { return csr_.rows; }
  int64_t slots() const { return cuts_ + (csr_.tiles > 1 ? 1 + threads_ * Batch::kMostPieces : 0); }

  // Calls body(batch, thread) until every piece has been in one, and merge(hub) on whatever was cut. Empty
  // rows are pieces too.
  template <class Body, class Merge>
  void for_each_batch(double cycles_per_edge, Body&& body, Merge&& merge) const {
    // One copy of the kernel serves every walk.
    const auto take = [&](const Batch& batch, int thread) __attribute__((noinline)) { body(batch, thread); };
    for (int64_t number = 0; number < csr_.tiles; ++number) {  // the threads share the cache that holds it
      const Tile tile(csr_, number);
      const int64_t tasks = count_tasks(tile.work() * cycles_per_edge, threads_);
      if (number > 0) {
        resume(tile, tasks, take, merge);
      } else if (csr_.visits) {
        in_batches(tasks, take, [&](int64_t task, auto&& add) { visit(tile, task, tasks, add); });
      } else {
        in_batches(tasks, take, [&](int64_t task, auto&& add) { tile.for_each_in_share(task, tasks, add); });
      }
      const std::vector<Hub> hubs = tile.hubs();
      const int64_t count = hubs.size();
      for_each_run(count, 64 * cycles_per_edge, threads_, [&](int64_t begin, int64_t end, int) {
        for (int64_t hub = begin; hub < end; ++hub) merge(hubs[hub]);
      });
    }
  }

  template <class Body, class Merge>
  void for_each(double cycles_per_edge, Body&& body, Merge&& merge) const {
    const auto each = [&](const Batch& batch, int thread) {
      for (int piece = 0; piece < batch.count; ++piece) body(batch.pieces[piece], thread);
    };
    for_each_batch(cycles_per_edge, each, merge);
  }

 private:
  // walk(task, add) names a task's pieces.
  template <class Take, class Walk>
  void in_batches(int64_t tasks, Take&& take, Walk&& walk) const {
    for_each_task(tasks, threads_, [&](int64_t task, int thread) __attribute__((flatten)) {
      Batch batch;
      int count = 0, edges = 0;
      const auto finish = [&] { batch.count = count, count = edges = 0, take(batch, thread); };
      walk(task, [&](const Piece piece) {
        if (count == Batch::kMostPieces || edges + piece.length() > kPieceEdges) finish();
        batch.pieces[count] = piece;
        batch.ends[count++] = edges += piece.length();
      });
      if (count) finish();
    });
  }

  template <class Take, class Merge>
  void resume(const Tile tile, int64_t tasks, Take&& take, Merge&& merge) const {
    const auto take_and_merge = [&](Batch& batch, int thread) __attribute__((noinline)) {
      const int64_t spare = cuts_ + 1 + thread * Batch::kMostPieces;
      for (int piece = 0; piece < batch.count; ++piece)
        if (!batch.pieces[piece].slot) batch.pieces[piece].slot = spare + piece;
      take(batch, thread);
      for (const Piece* piece = batch.pieces; piece < batch.pieces + batch.count; ++piece)
        if (piece->slot >= spare) merge(Hub{piece->row, piece->slot, piece->slot + 1});
    };
    in_batches(tasks, take_and_merge, [&](int64_t task, auto&& add) {
      tile.for_each_in_share(task, tasks, [&](const Piece piece) { piece.length() ? add(piece) : void(); });
    });
  }

  // Rows that follow each other in the order are apart in the edge array, so their edges are requested early.
  template <class Add>
  void visit(const Tile tile, int64_t task, int64_t tasks, Add&& add) const {
    constexpr int64_t kAhead = 8;
    for (int64_t at = rows() * task / tasks, end = rows() * (task + 1) / tasks; at < end; ++at) {
      if (at + kAhead < end) __builtin_prefetch(csr_.offsets + csr_.visits[at + kAhead]);
      tile.for_each_of(csr_.visits[at], [&](const Piece piece) {
        for (int64_t edge = piece.begin; edge < piece.end; edge += kLineBytes / sizeof(int32_t))
          __builtin_prefetch(csr_.columns + edge);
        add(piece);
      });
    }
  }

  const GraphuqCsr csr_;
  int threads_;
  int64_t cuts_;
};

// A [rows, width] result that is a plain sum over each row's pieces.
template <class T>
class RowSums {
 public:
  RowSums(const Pieces& pieces, T* rows, int64_t width)
      : rows_(fresh(rows, pieces.rows() * width)), tails_(pieces.slots(), width), width_(width) {}

  T* of(const Piece& piece) const { return piece.slot ? tails_[piece.slot] : of_row(piece.row); }

  T* of_row(int64_t row) const { return rows_ + row * width_; }

  // Adds a hub's tails to its head, in float64. For one tail, that is the plain sum.
  GRAPHUQ_INLINE void merge(const Hub& hub) const {
    if (hub.end_tail == hub.first_tail + 1) {
      T* __restrict head = of_row(hub.row), * __restrict tail = tails_[hub.first_tail];
      for (int64_t column = 0, width = width_; column < width; ++column) head[column] += tail[column];
      return;
    }
    for (int64_t column = 0; column < width_; column += kLanes) {
      const int lanes = lanes_for(width_ - column);
      T* head = of(hub.head()) + column;
      Vec<double> sum = convert<double>(load(head, lanes));
      hub.for_each_tail([&](const Piece& tail) { sum += convert<double>(load(of(tail) + column, lanes)); });
      store(head, convert<T>(sum), lanes);
    }
  }

 private:
  T* rows_;
  Scratch<T> tails_;
  int64_t width_;
};

// Each of a hub's pieces holds a mean of its own in the columns [begin, end). Leaves the mean of those in its
// head, weighted by mass(piece) in float64, and returns the whole mass.
template <class T, class Mass>
double merge_means(const RowSums<T>& means, const Hub& hub, int64_t begin, int64_t end, Mass&& mass) {
  double total = 0;
  hub.for_each_piece([&](const Piece& piece) { total += mass(piece); });
  for (int64_t column = begin; total != 0 && column < end; column += kLanes) {
    const int lanes = lanes_for(end - column);
    Vec<double> sum{};
    hub.for_each_piece([&](const Piece& piece) {
      sum += double(mass(piece)) * convert<double>(load(means.of(piece) + column, lanes));
    });
    store(means.of(hub.head()) + column, convert<T>(sum / total), lanes);
  }
  return total;
}

}  // namespace graphuq
