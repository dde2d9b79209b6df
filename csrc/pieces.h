// Sharing the rows of a CSR among threads, hubs included, without letting the thread count reach a sum.
//
// A row longer than kPieceEdges is cut at each multiple of kPieceEdges in the edge array. Its head goes
// where the whole row would; the tail piece that starts at cut c goes to scratch slot c. The kernel then
// merges each hub's pieces in order. The cuts follow from the offsets alone, so there is no plan to store.
#pragma once

#include "launch.h"

namespace graphuq {

constexpr int64_t kPieceEdges = 1024;

struct Piece {
  int64_t row, begin, end;
  int64_t cut;  // 0 for a whole row or a hub's head, since no tail starts at edge 0
};

// The pieces of a row that was cut, as far as is needed to find their results.
struct Hub {
  int64_t row, first_cut, end_cut;

  Piece head() const { return {row, 0, 0, 0}; }

  template <class Body>
  GRAPHUQ_INLINE void for_each_piece(Body&& body) const {
    body(head());
    for (int64_t cut = first_cut; cut < end_cut; ++cut) body(Piece{row, 0, 0, cut});
  }
};

// Consecutive pieces with at most kPieceEdges edges in all, so that short rows can share vectors.
struct Batch {
  static constexpr int kMostPieces = 128;

  Piece pieces[kMostPieces];
  int count = 0;

  int64_t begin() const { return pieces[0].begin; }
  int edges() const { return int(pieces[count - 1].end - begin()); }
};

class Pieces {
 public:
  Pieces(const GraphuqCsr& csr, int threads)
      : offsets_(csr.offsets),
        columns_(csr.columns),
        visits_(csr.visits),
        rows_(csr.rows),
        threads_(threads) {}

  int64_t rows() const { return rows_; }
  int64_t slots() const { return ceil_div(offsets_[rows_], kPieceEdges); }

  // Calls body(batch, thread) until every piece has been in one. Empty rows are pieces too.
  template <class Body>
  void for_each_batch(double cycles_per_edge, Body&& body) const {
    const int64_t work = offsets_[rows_] + kRowCost * rows_;
    const int64_t tasks = count_tasks(work * cycles_per_edge, threads_), share = ceil_div(work, tasks);
    if (visits_) return for_each_visit(tasks, body);
    for_each_task(tasks, threads_, [&](int64_t task, int thread) {
      Batch batch;
      for (Piece piece = first_from(task * share); starts_before(piece, (task + 1) * share);) {
        const int64_t limit = piece.begin + kPieceEdges;
        batch.count = 0;
        do {
          batch.pieces[batch.count++] = piece;
          piece = after(piece);
        } while (starts_before(piece, (task + 1) * share) && piece.end <= limit &&
                 batch.count < Batch::kMostPieces);
        body(batch, thread);
      }
    });
  }

  template <class Body>
  void for_each(double cycles_per_edge, Body&& body) const {
    for_each_batch(cycles_per_edge, [&](const Batch& batch, int thread) {
      for (int piece = 0; piece < batch.count; ++piece) body(batch.pieces[piece], thread);
    });
  }

  // Calls merge(hub) for every hub.
  template <class Merge>
  void for_each_hub(Merge&& merge) const {
    const double cycles_per_row = 1 + double(slots()) / (rows_ + 1) * 64;
    for_each_run(rows_, cycles_per_row, threads_, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        if (offsets_[row + 1] - offsets_[row] <= kPieceEdges) continue;
        merge(Hub{row, offsets_[row] / kPieceEdges + 1, ceil_div(offsets_[row + 1], kPieceEdges)});
      }
    });
  }

 private:
  static constexpr int64_t kRowCost = 8;  // in edges

  // Rows that follow each other in the order are apart in the edge array, so each piece is a batch.
  template <class Body>
  void for_each_visit(int64_t tasks, Body&& body) const {
    for_each_task(tasks, threads_, [&](int64_t task, int thread) {
      Batch batch;
      batch.count = 1;
      for (int64_t visit = rows_ * task / tasks, end = rows_ * (task + 1) / tasks; visit < end; ++visit) {
        const int64_t row = visits_[visit];
        if (visit + 1 < end) __builtin_prefetch(columns_ + offsets_[visits_[visit + 1]]);
        for (Piece& piece = batch.pieces[0] = at(row, offsets_[row]); piece.row == row; piece = after(piece))
          body(batch, thread);
      }
    });
  }

  // A piece's place in the work counts the edges and the rows before it. A task owns the pieces that
  // start in its share.
  bool starts_before(const Piece& piece, int64_t place) const {
    return piece.row < rows_ && piece.begin + kRowCost * piece.row < place;
  }

  Piece at(int64_t row, int64_t begin) const {
    if (row >= rows_) return {rows_, begin, begin, 0};
    const int64_t first = offsets_[row], last = offsets_[row + 1];
    if (last - first <= kPieceEdges) return {row, first, last, 0};
    return {row, begin, std::min(last, round_up(begin + 1, kPieceEdges)),
            begin == first ? 0 : begin / kPieceEdges};
  }

  Piece after(const Piece& piece) const {
    return at(piece.row + (piece.end == offsets_[piece.row + 1]), piece.end);
  }

  Piece first_from(int64_t place) const {
    if (rows_ == 0) return at(0, 0);
    int64_t row = 0;  // the last that starts at or before the place
    for (int64_t high = rows_; high - row > 1;) {
      const int64_t middle = (row + high) / 2;
      (offsets_[middle] + kRowCost * middle <= place ? row : high) = middle;
    }
    const int64_t edge = std::min(place - kRowCost * row, offsets_[row + 1] - 1);
    const Piece holder = at(row, std::max(offsets_[row], edge / kPieceEdges * kPieceEdges));
    return starts_before(holder, place) ? after(holder) : holder;
  }

  const int64_t* offsets_;
  const int32_t *columns_, *visits_;
  int64_t rows_;
  int threads_;
};

// A [rows, width] result that is a plain sum over each row's pieces.
template <class T>
class RowSums {
 public:
  RowSums(const Pieces& pieces, T* rows, int64_t width)
      : rows_(fresh(rows, pieces.rows() * width)), tails_(pieces.slots(), width), width_(width) {}

  T* of(const Piece& piece) const { return piece.cut ? tails_[piece.cut] : rows_ + piece.row * width_; }

  // Adds a hub's tails to its head, in float64.
  void merge(const Hub& hub) const {
    for (int64_t column = 0; column < width_; column += kLanes) {
      const int lanes = lanes_for(width_ - column);
      T* head = of(hub.head()) + column;
      Vec<double> sum = convert<double>(load(head, lanes));
      for (int64_t cut = hub.first_cut; cut < hub.end_cut; ++cut)
        sum += convert<double>(load(tails_[cut] + column, lanes));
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
