// Adds every sample's class probabilities and uncertainty measures to running float64 sums.
//
// scores is [N, M, K] and sums is [N, K + 4]. Traffic: the scores once and the sums twice. The lanes are
// nodes, so any K and M fill them, and a node's sums stay in L1 across its samples.
#include "launch.h"
#include "opinion.h"

namespace graphuq {
namespace {

enum Measure { kAleatoric, kVacuity, kDissonance, kDifferentialEntropy, kMeasures };
constexpr int64_t kClassesAbreast = 64;

template <class T>
GRAPHUQ_INLINE Vec<T> entropy(const Opinion<T>& opinion) {
  Vec<T> sum{};
  for (const auto& one : opinion) sum = multiply_add(one.prob, one.log_prob, sum);
  return -sum;
}

template <class T>
struct Conflict {
  Vec<T> belief, lifted, balanced, others;
};

// Σₖ bₖ · Σⱼ bⱼ balance(bⱼ, bₖ) / Σⱼ bⱼ over j ≠ k, where balance = 2 min / sum. Each pair divides once.
template <class T>
GRAPHUQ_INLINE Vec<T> dissonance(const Opinion<T>& opinion, Conflict<T>* conflicts) {
  const Vec<T> tiny = splat(std::numeric_limits<T>::min());  // makes 0 / 0 zero
  const Vec<T> lift = 1 / tiny;  // on the balance, whose product with a small belief would underflow
  Vec<T> before{}, after{}, sum{};
  for (int64_t k = 0; k < opinion.count; ++k) {
    const Vec<T> belief = opinion.classes[k].belief(), lifted = belief * lift, floored = max(tiny, belief);
    Vec<T> balanced{};
    for (Conflict<T>* other = conflicts; other < conflicts + k; ++other) {
      const Vec<T> half_balance = min(lifted, other->lifted) / (floored + other->belief);
      balanced = multiply_add(other->belief, half_balance, balanced);
      other->balanced = multiply_add(belief, half_balance, other->balanced);
    }
    conflicts[k] = {belief, lifted, balanced, before};
    before += belief;
  }
  for (int64_t k = opinion.count - 1; k >= 0; after += conflicts[k--].belief) {
    const Conflict<T>& one = conflicts[k];
    sum = multiply_add(one.belief, one.balanced / max(tiny, one.others + after), sum);
  }
  return 2 * tiny * sum;
}

// Σ term(α) − term(S) − (K − 1) ψ(S), where term(α) = ln Γ(α) − (α − 1) ψ(α) + α.
template <class T>
GRAPHUQ_INLINE Vec<T> differential_entropy(const Opinion<T>& opinion) {
  constexpr T kHalfLog2Pi = T(0.91893853320467274178);
  const auto remainder = [](Vec<T> y) { return polynomial(Series<T>::entropy_remainder, 2 * y - 1); };
  Vec<T> sum = -T(0.5) * opinion.log_strength - remainder(opinion.y);
  for (const auto& one : opinion) sum += multiply_add(splat(T(0.5)), one.log_alpha, remainder(one.y));
  const Vec<T> digamma = opinion.log_strength - opinion.y * digamma_gap(opinion.y);
  return sum + T(opinion.count - 1) * (kHalfLog2Pi - digamma);
}

template <class T>
void accumulate(int threads, const Array<T> scores, bool softmax, double* all_sums) {
  const int64_t count = scores.width, columns = count + kMeasures;
  // A node's adjacent samples are transposed into the lanes together.
  const int64_t together = scores.sample_stride == count ? std::min<int64_t>(scores.samples, kLanes) : 1;
  const Scratch<Vec<T>> tile_scores(threads, together * count + kLanes);
  // Each step of a sample is a long chain. So it is taken for several samples before the next, if they fit
  // L1.
  const int64_t abreast = std::max<int64_t>(1, std::min(kClassesAbreast / count, together));
  const Scratch<typename Opinion<T>::Class> classes(threads, abreast * count);
  const Scratch<Conflict<T>> conflicts(threads, count);
  const Scratch<Vec<double>> tile_sums(threads, columns);

  const auto add_run = [&](int64_t begin, int64_t end, int thread) {
    Opinion<T> opinions[kLanes];
    for (int64_t own = 0; own < abreast; ++own)
      opinions[own] = Opinion<T>{classes[thread] + own * count, count};
    Vec<double>*sums = tile_sums[thread], *measures = sums + count;
    const auto add_samples = [&](const Vec<T>* z, int64_t samples) {
      const auto each = [&](auto&& step) {
        for (int64_t own = 0; own < samples; ++own) step(opinions[own], z + own * count);
      };
      each([&](Opinion<T>& opinion, const Vec<T>* own) {
        softmax ? opinion.read_logits(own) : opinion.read_log_evidence(own);
      });
      each([](Opinion<T>& opinion, auto) { opinion.weigh_classes(); });
      each([](Opinion<T>& opinion, auto) { opinion.find_strength(); });
      each([&](Opinion<T>& opinion, auto) {
        opinion.normalise();
        measures[kAleatoric] += convert<double>(entropy(opinion));
        for (int64_t k = 0; k < count; ++k) sums[k] += convert<double>(opinion.classes[k].prob);
      });
      if (softmax) return;
      each([&](Opinion<T>& opinion, auto) {
        measures[kVacuity] += convert<double>(T(count) * opinion.y);
        measures[kDifferentialEntropy] += convert<double>(differential_entropy(opinion));
      });
      each([&](Opinion<T>& opinion, auto) {
        measures[kDissonance] += convert<double>(dissonance(opinion, conflicts[thread]));
      });
    };
    for (int64_t node = begin; node < end; node += kLanes) {
      const int lanes = lanes_for(end - node);
      std::fill_n(sums, columns, Vec<double>{});
      for (int64_t first = 0; first < scores.samples; first += together) {
        const int64_t samples = std::min(together, scores.samples - first);
        load_columns(scores.at(node, first), scores.row_stride, lanes, samples * count, tile_scores[thread]);
        for (int64_t sample = 0; sample < samples; sample += abreast)
          add_samples(tile_scores[thread] + sample * count, std::min(abreast, samples - sample));
      }
      for (int lane = 0; lane < lanes; ++lane) {
        for (int64_t k = 0; k < columns; ++k) all_sums[(node + lane) * columns + k] += sums[k][lane];
      }
    }
  };
  for_each_run(scores.rows, 8.0 * scores.samples * count, threads, add_run);
}

}  // namespace
}  // namespace graphuq

using namespace graphuq;

int graphuq_accumulate_uncertainty(GraphuqCall call, const GraphuqArray* scores, int32_t softmax,
                                   double* sums) {
  return launch(call,
                [&](auto zero) { accumulate(call.threads, Array<decltype(zero)>(*scores), softmax, sums); });
}
