// The Dirichlet with α = 1 + exp(z), for one node per lane. reference/dirichlet.py has the derivation.
//
// α itself overflows, so it appears only as log α and y = 1/α. Since α ≥ 1, y lies in [0, 1], where each
// gamma function is its leading terms plus one short polynomial: no recurrence, and no branch.
#pragma once

#include <limits>

#include "functions.h"
#include "series.h"

namespace graphuq {

template <class V>
GRAPHUQ_INLINE V stirling(V y) {
  return polynomial(Series<Lane<V>>::stirling, 2 * y - 1);
}
template <class V>
GRAPHUQ_INLINE V digamma_gap(V y) {
  return polynomial(Series<Lane<V>>::digamma_gap, 2 * y - 1);
}
template <class V>
GRAPHUQ_INLINE V trigamma_gap(V y) {
  return polynomial(Series<Lane<V>>::trigamma_gap, 2 * y - 1);
}

template <class T>
struct Opinion {
  using V = Vec<T>;

  struct Class {
    V log_alpha, y, sigmoid;  // sigmoid = (α − 1) / α
    V prob, log_prob;

    GRAPHUQ_INLINE V belief() const { return prob * sigmoid; }
  };

  Class* classes;
  int64_t count;
  V log_strength, y;   // of S = Σα
  V top, rest;         // the likeliest class, and the others' probability
  V log_total, share;  // log S/α and α/S, for the top class's α

  GRAPHUQ_INLINE Class* begin() const { return classes; }
  GRAPHUQ_INLINE Class* end() const { return classes + count; }

  // 1 − p, without cancellation.
  GRAPHUQ_INLINE V complement(int64_t k) const { return top == T(k) ? rest : 1 - classes[k].prob; }

  GRAPHUQ_INLINE void from_log_evidence(const V* scores) {
    read_log_evidence(scores), weigh_classes(), find_strength(), normalise();
  }

  // The steps of that, in order.
  GRAPHUQ_INLINE void read_log_evidence(const V* scores) {
    for (Class& one : *this) {
      const V z = *scores++;
      const Logistic<V> logistic(z);
      one.log_alpha = max(V{}, z), one.prob = logistic.decay;
      one.y = logistic.complement;
      one.sigmoid = logistic.sigmoid;
    }
    for (Class& one : *this) one.log_alpha += log1p_small(one.prob);
  }

  // In place of the first step. Only the probabilities then mean anything.
  GRAPHUQ_INLINE void read_logits(const V* scores) {
    for (Class& one : *this) one.log_alpha = *scores++;
  }

  // The top class stays out of the sum, so that its log-probability keeps its distance from 0.
  GRAPHUQ_INLINE void weigh_classes() {
    V highest = classes[0].log_alpha, first{}, others{};
    for (int64_t k = 1; k < count; ++k) {
      first = classes[k].log_alpha > highest ? splat(T(k)) : first;
      highest = max(classes[k].log_alpha, highest);
    }
    for (int64_t k = 0; k < count; ++k) {
      Class& one = classes[k];
      one.log_prob = max(splat(std::numeric_limits<T>::lowest()), one.log_alpha - highest);  // 0 · −∞ is NaN
      one.prob = exp_nonpositive(one.log_prob);
      others += first == T(k) ? one.log_prob : one.prob;  // which is 0 there, unless the peak is not finite
    }
    top = first, rest = others, log_strength = highest;
  }

  GRAPHUQ_INLINE void find_strength() {
    log_total = log1p(rest), share = 1 / (1 + rest);
    log_strength += log_total, rest *= share;
    y = exp_nonpositive(-log_strength);
  }

  GRAPHUQ_INLINE void normalise() {
    const V shift = log_total, factor = share;
    for (Class& one : *this) one.log_prob -= shift, one.prob *= factor;
  }
};

}  // namespace graphuq
