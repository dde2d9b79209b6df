// The counter-based generator of reference/draws.py, a vector of draws at a time.
#pragma once

#include <algorithm>
#include <vector>

#include "functions.h"
#include "graphuq.h"

namespace graphuq {

constexpr int kLevelBits = 23;
constexpr int32_t kLevels = 1 << kLevelBits;
constexpr uint64_t kGolden = 0x9e3779b97f4a7c15u;
enum Share { kShareEdge, kSharePair, kShareSource };

template <class Word>
GRAPHUQ_INLINE Word mix32(Word word) {
  word = (word ^ word >> 16) * 0x7feb352du;
  word = (word ^ word >> 15) * 0x846ca68bu;
  return word ^ word >> 16;
}

inline uint64_t mix64(uint64_t word) {
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9u;
  word = (word ^ word >> 27) * 0x94d049bb133111ebu;
  return word ^ word >> 31;
}

// An edge's code is row_code + column_code; its draw for one sample and block is level(code + salt).
class Draws {
 public:
  explicit Draws(const GraphuqMask& mask) : mask_(mask), flip_(mask.antithetic ? ~0u : 0) {
    const uint64_t state = mix64(mix64(mask.seed + kGolden) + mask.stream);
    offset_ = uint32_t(mix64(state + kGolden));
    column_ = {uint32_t(mask.first_source), uint32_t(state), ~0u};
    row_ = {uint32_t(mask.first_target), uint32_t(mask.share == kSharePair ? state : state >> 32),
            mask.share == kShareSource ? 0 : ~0u};
    if (mask.transposed) std::swap(row_, column_);
  }

  template <class Word>
  GRAPHUQ_INLINE Word row_code(Word row) const {
    return (mix32((row + row_.first) ^ row_.key) & row_.used) + offset_;
  }
  GRAPHUQ_INLINE Words column_code(Ints column) const {
    return mix32((Words(column) + column_.first) ^ column_.key) & column_.used;
  }

  // The column that is the same node as a row.
  template <class Int>
  GRAPHUQ_INLINE Int loop_of(Int row) const {
    return row + int32_t(row_.first - column_.first);
  }

  GRAPHUQ_INLINE uint32_t salt(int64_t sample, int64_t block) const {
    return uint32_t(mask_.first_sample + sample) * 0xc13fa9a9u +
           uint32_t(mask_.first_block + block * mask_.block_step) * 0x91e10da5u;
  }

  // Of block 0 in the samples from `first_sample`, one per lane.
  GRAPHUQ_INLINE Words sample_salts(int64_t first_sample) const {
    return salt(first_sample, 0) + Words(lane_index()) * (salt(1, 0) - salt(0, 0));
  }

  // Of the blocks from `first_block`, one per lane.
  GRAPHUQ_INLINE Words block_salts(int64_t sample, int64_t first_block) const {
    return salt(sample, first_block) + Words(lane_index()) * (salt(0, 1) - salt(0, 0));
  }

  GRAPHUQ_INLINE Ints level(Words salted) const { return Ints((mix32(salted) ^ flip_) >> (32 - kLevelBits)); }

 private:
  struct End {
    uint32_t first, key, used;
  };
  GraphuqMask mask_;
  End row_, column_;
  uint32_t offset_, flip_;
};

// Bernoulli: an edge is kept, times `scale`, where its level reaches `threshold`.
template <class T>
struct HardGate {
  int32_t threshold = 0;
  T scale = 1;

  HardGate() = default;
  explicit HardGate(const GraphuqMask& mask)
      : threshold(int32_t(std::floor(mask.drop * kLevels + 0.5))),
        scale(mask.rescale && mask.drop < 1 ? T(1 / (1 - mask.drop)) : 1) {}

  GRAPHUQ_INLINE Vec<T> value(Ints level) const { return select(level >= threshold, splat(scale), Vec<T>{}); }
};

// Concrete: σ((logit keep + logit u) / temperature).
template <class T>
class RelaxedGate {
 public:
  explicit RelaxedGate(const GraphuqMask& mask)
      : drop_(std::clamp(mask.drop, 1e-12, 1 - 1e-12)),
        sharpness_(T(1 / mask.temperature)),
        keep_logit_(T(std::log((1 - drop_) / drop_))) {}

  // From a gradient to the keep logit.
  double to_drop(double gradient) const { return gradient / (drop_ * (drop_ - 1)); }

  GRAPHUQ_INLINE Vec<T> value(Ints level) const { return Logistic<Vec<T>>(logit(odds(level))).sigmoid; }

  // The steps of that, for a loop each: one loop would wait on so long a chain.
  static GRAPHUQ_INLINE Vec<T> odds(Ints level) {
    const Vec<T> scaled = convert<T>(level) + T(0.5);  // u · 2²³
    return scaled / (T(kLevels) - scaled);
  }
  GRAPHUQ_INLINE Vec<T> logit(Vec<T> odds) const { return (keep_logit_ + log(odds)) * sharpness_; }

  // The value's derivative by the keep logit.
  GRAPHUQ_INLINE Vec<T> slope(const Logistic<Vec<T>>& gate) const {
    return gate.sigmoid * gate.complement * sharpness_;
  }

 private:
  double drop_;
  T sharpness_, keep_logit_;
};

// The gate of each sample. There is one for all, unless each has its own rate.
template <class Gate>
class SampleGates {
 public:
  SampleGates(GraphuqMask mask, int64_t samples) {
    if (!mask.sample_drops) gates_.emplace_back(mask);
    for (int64_t sample = 0; mask.sample_drops && sample < samples; ++sample) {
      mask.drop = mask.sample_drops[sample];
      gates_.emplace_back(mask);
    }
  }

  bool are_alike() const { return gates_.size() == 1; }
  const Gate& operator[](int64_t sample) const { return gates_[are_alike() ? 0 : sample]; }

 private:
  std::vector<Gate> gates_;
};

}  // namespace graphuq
