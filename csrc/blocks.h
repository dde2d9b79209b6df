// Blocks: the runs of columns that draw apart.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

namespace graphuq {

// As torch.tensor_split makes them: the first `width % blocks` are one wider.
class Blocks {
 public:
  Blocks(int64_t width, int64_t blocks)
      : count_(std::min(blocks, width)), narrow_(width / blocks), wider_(width % blocks) {}

  int64_t count() const { return count_; }  // of those that hold a column
  int64_t begin(int64_t block) const { return block * narrow_ + std::min(block, wider_); }

 private:
  int64_t count_, narrow_, wider_;
};

// Blocks no wider than a vector, in stretches of columns that meet at most a vector of them.
class NarrowBlocks {
 public:
  static bool suit(const Blocks& blocks) { return blocks.count() >= 4 && blocks.begin(1) <= kLanes; }

  explicit NarrowBlocks(const Blocks& blocks) : width_(blocks.begin(blocks.count())) {
    for (int64_t block = 0; block < blocks.count(); ++block) block_of_.resize(blocks.begin(block + 1), block);
    block_of_.resize(round_up(width_, kLanes), block_of_.back());
    const int64_t narrowest = width_ / blocks.count(), most = (kLanes - 1) * narrowest + 1;
    stretch_ = blocks.count() <= kLanes ? width_ : most / kLanes * kLanes;
  }

  // Calls body(begin, end).
  template <class Body>
  GRAPHUQ_INLINE void for_each_stretch(Body&& body) const {
    for (int64_t begin = 0; begin < width_; begin += stretch_)
      body(begin, std::min(width_, begin + stretch_));
  }

  // Of a vector of columns.
  GRAPHUQ_INLINE Ints blocks_from(int64_t column) const { return load(&block_of_[column]); }

 private:
  int64_t width_, stretch_;
  std::vector<int32_t> block_of_;
};

}  // namespace graphuq
