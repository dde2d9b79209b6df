// Dense features as a layer reads them: standardised, dropped out and gated, a run of one row at a time.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "draws.h"
#include "launch.h"

namespace graphuq {

constexpr int kStandardClip = 5;  // spec.STANDARD_CLIP
enum Activation { kIdentity, kRelu, kElu };

template <class T>
class Dropout {
 public:
  // Any of `mask`, `active` and `standard` may be null. `active` may be `&x`, which is a ReLU.
  Dropout(const GraphuqArray& x, const GraphuqMask* mask, const GraphuqArray* active, const void* standard)
      : x_(x), active_(active ? *active : x), gated_(active), standard_(static_cast<const T*>(standard)) {
    if (!mask) return;
    draws_.emplace(*mask);
    gate_ = HardGate<T>(*mask);
    codes_.resize(round_up(x.width, kLanes));  // the features' half of the hash
    for (int64_t first = 0; first < x.width; first += kLanes) {
      store(codes_.data() + first, draws_->column_code(lane_index() + int32_t(first)));
    }
  }

  static Dropout activated(const GraphuqArray& x, const GraphuqMask* mask, int activation,
                           const void* standard) {
    Dropout dropout(x, mask, activation == kRelu ? &x : nullptr, standard);
    dropout.elu_ = activation == kElu;
    return dropout;
  }

  // Writes the features [first, end) of `count` rows from `row`, where rows count samples and then nodes.
  GRAPHUQ_INLINE void apply(int64_t row, int64_t count, int64_t first, int64_t end, T* out,
                            int64_t stride) const {
    constexpr std::true_type yes;
    constexpr std::false_type no;
    const auto with_flags = [&](auto drawn, auto gated) {
      const auto run_as = [&](auto... flags) {
        run<drawn(), gated(), flags()...>(row, count, first, end, out, stride);
      };
      const auto with_samples = [&](auto one) { standard_ || elu_ ? run_as(one, yes) : run_as(one, no); };
      x_.samples == 1 ? with_samples(yes) : with_samples(no);
    };
    if (draws_) return gated_ ? with_flags(yes, yes) : with_flags(yes, no);
    gated_ ? with_flags(no, yes) : with_flags(no, no);
  }

 private:
  template <bool Drawn, bool Gated, bool OneSample, bool Mapped>
  void run(int64_t row, int64_t count, int64_t first, int64_t end, T* out, int64_t stride) const {
    const Array<T> x = x_, active = active_;
    const std::optional<Draws> draws = draws_;
    const HardGate<T> gate = gate_;
    const uint32_t* codes = codes_.data();
    const T* standard = Mapped ? standard_ : nullptr;
    const bool elu = Mapped && !Gated && elu_;
    const uint32_t salt_step = Drawn ? draws->salt(1, 0) - draws->salt(0, 0) : 0;
    for (int64_t node = row / x.samples, sample = row % x.samples; count > 0; ++node, sample = 0) {
      const int64_t samples = OneSample ? 1 : std::min(count, x.samples - sample);
      const uint32_t row_code = Drawn ? draws->row_code(uint32_t(node)) + draws->salt(sample, 0) : 0;
      const auto write = [&](int64_t column, int lanes) __attribute__((always_inline)) {
        const T *from = x.at(node, sample) + column, *signs = active.at(node, sample) + column;
        T* to = out + column - first;
        Words code = Drawn ? load(codes + column) + row_code : Words{};
        for (int64_t left = samples; left > 0; --left, code += salt_step, to += stride) {
          Vec<T> value = load(from, lanes);
          if (standard) value = standardised(value, standard + column, x.width, lanes);
          if (elu) value = value > 0 ? value : expm1_nonpositive(value);
          if constexpr (Drawn)
            value = select(draws->level(code) >= gate.threshold, value * gate.scale, Vec<T>{});
          if constexpr (Gated) value = load(signs, lanes) <= 0 ? Vec<T>{} : value;
          store(to, value, lanes);
          from += x.sample_stride, signs += active.sample_stride;
        }
      };
      int64_t column = first;
      for (; column + kLanes <= end; column += kLanes) write(column, kLanes);
      if (column < end) write(column, int(end - column));
      count -= samples, out += samples * stride;
    }
  }

  static GRAPHUQ_INLINE Vec<T> standardised(Vec<T> value, const T* centres, int64_t width, int lanes) {
    const auto clip = [](Vec<T> lanes, T bound) { return min(splat(bound), max(splat(-bound), lanes)); };
    // An overflow times a constant column's scale of 0 would be NaN.
    const Vec<T> centred = clip(value - load(centres, lanes), std::numeric_limits<T>::max());
    return clip(centred * load(centres + width, lanes), kStandardClip);
  }

  Array<T> x_, active_;
  bool gated_, elu_ = false;
  const T* standard_;
  std::optional<Draws> draws_;
  HardGate<T> gate_;
  std::vector<uint32_t> codes_;
};

}  // namespace graphuq
