// Each node's weighted sum of the Bayes risk, KL[Dir(α) ‖ Dir(prior)] and KL[p ‖ teacher], with its
// gradients: they share nearly all their arithmetic, so the backward pass is left one multiplication.
//
// Inputs are [N, K]. Traffic: each input and each gradient once. The lanes are nodes.
#include "launch.h"
#include "opinion.h"

namespace graphuq {
namespace {

// ln Γ(β) less Stirling's leading terms, and ψ(β) − ln β. A prior below 1 is first shifted up by one.
template <class V>
struct PriorTerms {
  V log_beta, stirling_remainder, digamma_excess;

  GRAPHUQ_INLINE explicit PriorTerms(V beta) : log_beta(log(beta)) {
    using T = Lane<V>;
    const V y = 1 / (beta < 1 ? beta + 1 : beta);
    const V log_step = log1p_small(min(beta, splat(T(1)))) - log_beta;  // log((β + 1) / β)
    stirling_remainder = y * stirling(y) + (beta < 1 ? (beta + T(0.5)) * log_step - 1 : V{});
    digamma_excess = -y * digamma_gap(y) + (beta < 1 ? log_step - 1 / beta : V{});
  }
};

// One vector of nodes. Each term returns its loss, and adds its gradient to `to_evidence_`.
template <class T>
class LossTile {
  using V = Vec<T>;

 public:
  LossTile(const Opinion<T>& opinion, int lanes, V* to_evidence, V* targets)
      : opinion_(opinion),
        count_(opinion.count),
        lanes_(lanes),
        to_evidence_(to_evidence),
        targets_(targets) {}

  GRAPHUQ_INLINE V bayes_risk(const int64_t* labels, T weight) {
    const V label = convert<T>(load(labels, lanes_)), weights = label >= 0 ? splat(weight) : V{};
    const V shrink = opinion_.y / (1 + opinion_.y);  // 1 / (S + 1)
    V squares{}, variance{}, mean_pull{};
    for (int64_t k = 0; k < count_; ++k) {
      const V prob = opinion_.classes[k].prob, complement = opinion_.complement(k);
      const V error = label == T(k) ? -complement : prob;
      targets_[k] = 2 * (error + shrink * complement);
      squares += error * error;
      variance += prob * complement * shrink;
      mean_pull += prob * targets_[k];
    }
    for (int64_t k = 0; k < count_; ++k) {
      to_evidence_[k] +=
          weights * opinion_.classes[k].belief() * (targets_[k] - mean_pull - variance * (1 - shrink));
    }
    return weights * (squares + variance);
  }

  // Σ gap(α, β) − gap(S, B) + Σ β log(q / p), with B = Σβ and q = β / B.
  GRAPHUQ_INLINE V prior_kl(const T* prior, T weight, T* to_prior) {
    const auto gap = [](V log_alpha, V y, V beta, const PriorTerms<V>& terms) {
      return T(0.5) * (log_alpha - terms.log_beta) + (terms.stirling_remainder - y * stirling(y)) -
             (1 - beta * y) * digamma_gap(y);
    };
    V total{};
    for (int64_t k = 0; k < count_; ++k) {
      total += targets_[k] =
          select(lane_index() < lanes_, load_strided(prior + k, count_, lanes_), splat(T(1)));
    }
    const PriorTerms<V> total_terms(total);
    const V total_pull = (1 - total * opinion_.y) * trigamma_gap(opinion_.y);
    const V total_excess = total_terms.digamma_excess + opinion_.y * digamma_gap(opinion_.y);

    V kl = -gap(opinion_.log_strength, opinion_.y, total, total_terms);
    for (int64_t k = 0; k < count_; ++k) {
      const auto& one = opinion_.classes[k];
      const V beta = targets_[k];
      const PriorTerms<V> terms(beta);
      // Σ β (ρ − 1) = 0 for ρ = p / q. Adding it makes each term small where a large prior is matched.
      const V surplus = one.prob * total - beta, excess = surplus / beta;
      const V far = one.log_prob + (total_terms.log_beta - terms.log_beta);
      const V log_ratio = max(excess, -excess) < T(0.5) ? log1p_small(excess) : far;
      kl += gap(one.log_alpha, one.y, beta, terms) + (surplus - beta * log_ratio);

      const V pull = (1 - beta * one.y) * trigamma_gap(one.y);
      to_evidence_[k] += weight * one.sigmoid * (pull - one.prob * total_pull + surplus);
      if (to_prior) {
        const V slope = terms.digamma_excess + one.y * digamma_gap(one.y) - total_excess - log_ratio;
        store_strided(to_prior + k, count_, weight * slope, lanes_);
      }
    }
    return weight * max(V{}, kl);
  }

  GRAPHUQ_INLINE V teacher_kl(const T* teacher, T weight, T* to_teacher) {
    V kl{};
    for (int64_t k = 0; k < count_; ++k) {
      targets_[k] = opinion_.classes[k].log_prob - load_strided(teacher + k, count_, lanes_);
      kl += opinion_.classes[k].prob * targets_[k];
    }
    for (int64_t k = 0; k < count_; ++k) {
      to_evidence_[k] += weight * opinion_.classes[k].belief() * (targets_[k] - kl);
      if (to_teacher) store_strided(to_teacher + k, count_, -weight * opinion_.classes[k].prob, lanes_);
    }
    return weight * kl;
  }

 private:
  const Opinion<T>& opinion_;
  int64_t count_;
  int lanes_;
  V *to_evidence_, *targets_;  // [K] each; a term keeps what it likes in the second
};

template <class T>
void dirichlet_loss(int threads, const GraphuqLoss& in, T* losses, T* gradients) {
  const int64_t count = in.classes, size = in.nodes * count;
  const Scratch<typename Opinion<T>::Class> classes(threads, count);
  const Scratch<Vec<T>> vectors(threads, 2 * count + kLanes);
  fresh(gradients, size);
  if (in.target_gradients) std::fill_n(gradients + size, 2 * size, 0);

  for_each_run(in.nodes, 16.0 * count, threads, [&](int64_t begin, int64_t end, int thread) {
    Opinion<T> opinion{classes[thread], count};
    Vec<T>* to_evidence = vectors[thread];
    for (int64_t node = begin; node < end; node += kLanes) {
      const int lanes = lanes_for(end - node);
      const auto rows_of = [&](const void* matrix) { return static_cast<const T*>(matrix) + node * count; };
      const auto gradient_to = [&](int target) {
        return in.target_gradients ? gradients + target * size + node * count : nullptr;
      };
      load_columns(rows_of(in.log_evidence), count, lanes, count, to_evidence);
      opinion.from_log_evidence(to_evidence);
      std::fill_n(to_evidence, count, Vec<T>{});

      LossTile<T> tile(opinion, lanes, to_evidence, to_evidence + count);
      Vec<T> loss{};
      if (in.labels) loss += tile.bayes_risk(in.labels + node, T(in.risk_weight));
      if (in.prior) loss += tile.prior_kl(rows_of(in.prior), T(in.prior_weight), gradient_to(1));
      if (in.teacher) loss += tile.teacher_kl(rows_of(in.teacher), T(in.teacher_weight), gradient_to(2));

      store(losses + node, loss, lanes);
      for (int64_t k = 0; k < count; ++k)
        store_strided(gradients + node * count + k, count, to_evidence[k], lanes);
    }
  });
}

}  // namespace
}  // namespace graphuq

using namespace graphuq;

int graphuq_dirichlet_loss(GraphuqCall call, const GraphuqLoss* inputs, void* loss, void* gradients) {
  return launch(call, [&](auto zero) {
    using T = decltype(zero);
    dirichlet_loss(call.threads, *inputs, static_cast<T*>(loss), static_cast<T*>(gradients));
  });
}
