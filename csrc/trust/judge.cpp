// The trust model.
//
//   P(true class c | sample)         ~  exp(weights . evidence for c)            evidence.h
//   P(given label | true class c)    =  blunders + confusions + swaps            noise.h
//
// The noise is measured where the class is sure. Given that, the weights are fitted by likelihood,
// so each kind of evidence counts as far as it predicts the labels. Bayes' rule gives the trust.
#include <cmath>
#include <numeric>
#include <optional>

#include "cpu/geometry.h"
#include "trust/checks.h"
#include "trust/noise.h"

namespace pycrust::trust {
namespace {

// Under a systematic swap, 60 right and 40 wrong labels in a hundred barely settle one vote, but
// the corrected labels settle the next. So the more labels are swapped, the more rounds there are.
// Needless rounds do harm: a cluster can talk itself into another class.
constexpr double kRoundsPerSwap = 14;
constexpr int kSteps = 3;  // of the fit, in a round
// A Gaussian prior on the weights, which matters on a few hundred rows.
constexpr Weights kUsualWeights = {6, 2, 0.5}, kPrecisions = {0.05, 0.3, 2};
constexpr double kHeaviest = 40, kMildVote = 5;

// Where classes are yet to come, a sample may belong to none. That outcome is as likely as a class
// whose score is this share of what its sound members get, ...
constexpr double kUnnamedScore = 0.8;
// ... and its log odds fall at this slope. The fitted weights would be too timid: samples of
// unnamed classes make all evidence look weak.
constexpr double kUnnamedSlope = 13;
constexpr double kBelievedOdds = 15;  // in favour of a label that was believed before

class Judge {
 public:
  Judge(const Evidence& evidence, const Algebra& algebra)
      : evidence_(evidence),
        algebra_(algebra),
        n_(evidence.codes.size),
        witnesses_(evidence, algebra),
        members_(witnesses_.members()),
        votes_(n_),
        lists_(n_),
        chances_(n_),
        posteriors_(n_),
        unnamed_(evidence.believed ? n_ : 0) {
    for (int64_t i = 0; i < n_; ++i) votes_[i] = {{int32_t(evidence.codes[i]), -1}, {1, 0}};
    if (!evidence.embedding.values) most_[kLinear] = weights_[kLinear] = 0;
    if (!evidence.logits || !evidence.held_out) most_[kModel] = weights_[kModel] = 0;
  }

  Verdict decide() {
    Verdict verdict;
    for (int round = 1;; ++round) {
      witnesses_.hear(votes_, weights_, lists_);
      weigh(weights_);
      noise_.emplace(lists_, chances_, members_, evidence_);
      if (round == 1) admit_model();
      for (int step = 0; step < kSteps; ++step) {
        refit_weights();
        noise_->recount(posteriors_);
        weigh(weights_);
        noise_->measure(chances_);
      }
      if (round == 1) appraise(verdict);
      if (evidence_.believed) consider_unnamed();
      if (evidence_.believed && round == 2) break;  // an unnamed class would pass for a swap
      const int fewest = evidence_.believed || evidence_.held_out ? 2 : 1;
      if (round >= fewest && round >= std::min(noise_->swapped(), 0.5) * kRoundsPerSwap + 0.9)
        break;
      revise_votes();
    }
    conclude(verdict);
    return verdict;
  }

 private:
  template <class Task>
  void each_sample(const Task& task) const {
    algebra_.team.each_row(n_, 50, task);
  }

  int64_t classmates(int64_t i) const { return members_[evidence_.codes[i]].size - 1; }

  void weigh(const Weights& weights) {
    each_sample([&](int64_t i) { chances_[i] = lists_[i].chances(weights); });
  }

  Chances posterior(int64_t i, const Chances& likelihoods) const {
    Chances joint;
    for (int slot = 0; slot < kSlots; ++slot) joint[slot] = chances_[i][slot] * likelihoods[slot];
    if (evidence_.believed && evidence_.believed[i]) joint[0] *= kBelievedOdds;
    const float sum = std::accumulate(joint.begin(), joint.end(), 0.0f);
    for (float& value : joint) value /= sum;
    return joint;
  }

  // The likelihood's gradient by the weights, and in the rows after it an estimate of its
  // curvature.
  using Derivatives = std::array<Weights, 1 + kSources>;

  void add_derivatives(int64_t i, Derivatives& sums) {
    const Chances& before = chances_[i];
    const Chances& after = posteriors_[i] = posterior(i, noise_->likelihoods(i, before));
    if (!classmates(i)) return;
    float gradient[kSources] = {};
    std::array<Chances, kSources> centred = lists_[i].evidence;
    for (int s = 0; s < kSources; ++s) {
      const float mean = std::inner_product(before.begin(), before.end(), centred[s].begin(), 0.0f);
      for (float& value : centred[s]) value -= mean;
      sums[0][s] += gradient[s] =
          std::inner_product(after.begin(), after.end(), centred[s].begin(), 0.0f);
      for (int t = 0; t <= s; ++t) {
        float spread = 0;  // damps the step where the gradients alone are small
        for (int slot = 0; slot < kSlots; ++slot)
          spread += before[slot] * centred[s][slot] * centred[t][slot];
        sums[1 + s][t] += gradient[s] * gradient[t] + spread / 4;
      }
    }
  }

  // One Newton step within the weights' bounds. Leaves the posteriors from before it.
  void refit_weights() {
    constexpr int64_t kPiece = 512;
    std::vector<Derivatives> parts(cpu::pieces(n_, kPiece));
    algebra_.team.each_piece(n_, kPiece, [&](int64_t first, int64_t size, int) {
      Derivatives sums{};
      for (int64_t i = first; i < first + size; ++i) add_derivatives(i, sums);
      parts[first / kPiece] = sums;
    });
    Derivatives sums{};
    for (const Derivatives& part : parts) {
      for (int s = 0; s <= kSources; ++s) {
        for (int t = 0; t < kSources; ++t) sums[s][t] += part[s][t];
      }
    }
    const Weights start = weights_;
    for (int sweep = 0; sweep < 50; ++sweep) {
      for (int s = 0; s < kSources; ++s) {
        double slope = sums[0][s] - kPrecisions[s] * (weights_[s] - kUsualWeights[s]);
        for (int t = 0; t < kSources; ++t) {
          slope -= sums[1 + std::max(s, t)][std::min(s, t)] * (weights_[t] - start[t]);
        }
        weights_[s] =
            std::clamp(weights_[s] + slope / (sums[1 + s][s] + kPrecisions[s]), 0.0, most_[s]);
      }
    }
  }

  // A model that trained on the labels predicts them too well. It may have a say only as far as it
  // rejects those that are surely wrong.
  void admit_model() {
    if (!evidence_.logits || evidence_.held_out) return;
    double rejected = 0;
    for (const int64_t i : noise_->exposed()) {
      const Chances& opinion = lists_[i].evidence[kModel];
      rejected += opinion[likeliest(chances_[i])] > opinion[0];
    }
    const double share = rejected / (noise_->exposed().size() + 1);
    most_[kModel] = kUsualWeights[kModel] * std::pow(share, 4);
  }

  // Sets the agreement, and the merit by the standard errors that it exceeds chance by.
  void appraise(Verdict& verdict) const {
    std::vector<double> given(members_.count), guessed(members_.count);
    double judged = 0, agreeing = 0;
    for (int64_t i = 0; i < n_; ++i) {
      if (!classmates(i)) continue;
      Chances chances = chances_[i];
      chances[0] *= 0.9f;  // a tie is no agreement
      const int top = likeliest(chances);
      ++judged, agreeing += !top, ++given[evidence_.codes[i]], ++guessed[lists_[i].classes[top]];
    }
    if (!judged) return;
    double chance = 0, overlap = 0;  // the variance is that of Cohen's kappa
    for (int64_t c = 0; c < members_.count; ++c) {
      const double a = given[c] / judged, b = guessed[c] / judged;
      chance += a * b, overlap += a * b * (a + b);
    }
    const double variance = std::max(chance + chance * chance - overlap, 0.0) * judged;
    const double errors = (agreeing - chance * judged) / std::sqrt(variance + 0.25);
    // Neighbours come in pairs, so chance alone spreads this by about 1.4.
    verdict.merit = std::clamp(errors / 1.5 - 2, 0.0, 1.0);
    verdict.agreement = (agreeing / judged - chance) / (1 - chance + 1e-9);
  }

  // The odds that sample i belongs to an unnamed class rather than to that of `slot`.
  double unnamed_odds(int64_t i, int slot) const {
    const int32_t c = lists_[i].classes[slot];
    // A small class shows few of its poses, so a right label may well lack support.
    const double support = lists_[i].score(slot, weights_) / levels_[c] + 1.0 / members_[c].size;
    return unnamed_prior_ *
           std::exp(kUnnamedSlope * (kUnnamedScore - std::clamp(support, 0.0, 2.0)));
  }

  // Sets each label's odds of hiding a class that has no name yet. Anchors never belong to one, so
  // the prior odds are fitted by EM, up to even.
  void consider_unnamed() {
    std::vector<double> scores(members_.count), sound(members_.count);
    for (int64_t i = 0; i < n_; ++i) {
      const double weight = votes_[i].strengths[0] * chances_[i][0];
      scores[evidence_.codes[i]] += weight * lists_[i].score(0, weights_);
      sound[evidence_.codes[i]] += weight;
    }
    const double usual = std::accumulate(scores.begin(), scores.end(), 0.0) /
                         std::accumulate(sound.begin(), sound.end(), 1e-9);
    levels_.resize(members_.count);
    for (int64_t c = 0; c < members_.count; ++c) {
      levels_[c] = std::max((scores[c] + usual) / (sound[c] + 1), 1e-9);
    }
    unnamed_prior_ = 1;
    each_sample([&](int64_t i) { unnamed_[i] = unnamed_odds(i, 0); });
    unnamed_prior_ = 0.25;
    for (int step = 0; step < 20; ++step) {
      double hidden = 1e-3, named = 1;
      for (int64_t i = 0; i < n_; ++i) {
        if (evidence_.believed[i]) continue;
        const double chance = 1 / (1 + unnamed_prior_ * unnamed_[i]);
        hidden += 1 - chance, named += chance;
      }
      unnamed_prior_ = std::min(hidden / named, 1.0);
    }
    for (int64_t i = 0; i < n_; ++i) {
      unnamed_[i] *= unnamed_prior_ / (evidence_.believed[i] ? kBelievedOdds : 1);
    }
  }

  // Only swaps are corrected. Other errors cancel out among the voters, and a corrected vote is in
  // part an echo of the label that it then judges.
  void revise_votes() {
    // Where wrong labels happen to be the majority, a steep vote would defend them for good.
    Weights mild = weights_;
    mild[kVote] = std::min(mild[kVote], kMildVote);
    weigh(mild);
    each_sample([&](int64_t i) {
      const Chances likelihoods = noise_->likelihoods(i, chances_[i]);
      const Chances chances = posterior(i, likelihoods);
      Vote vote{{lists_[i].classes[0], -1}, {1, 0}};
      for (int slot = 1; slot < kOthers; ++slot) {
        const float swapped = chances[slot] * noise_->swap_rate(i, slot) / likelihoods[slot];
        vote.strengths[0] -= swapped;
        if (swapped > vote.strengths[1])
          vote.classes[1] = lists_[i].classes[slot], vote.strengths[1] = swapped;
      }
      // Samples of an unnamed class would back each other, so a voter counts as it is believed.
      if (evidence_.believed) vote.strengths[0] = chances[0] / (1 + chances[0] * unnamed_[i]);
      votes_[i] = vote;
    });
  }

  void conclude(Verdict& verdict) {
    std::vector<double> log_odds(n_),
        rates(n_);  // against the label; the logarithm of its error's rate
    verdict.rivals.resize(n_), verdict.rival_trust.resize(n_), verdict.trust.resize(n_);
    each_sample([&](int64_t i) {
      const Chances likelihoods = noise_->likelihoods(i, chances_[i]);
      const Chances& chances = posteriors_[i] = posterior(i, likelihoods);
      const int rival = std::max_element(&chances[1], &chances[kOthers]) - &chances[0];
      const double wrong = std::accumulate(&chances[1], &chances[0] + kSlots, 1e-300);
      log_odds[i] = std::log(wrong / chances[0]);
      verdict.rivals[i] = lists_[i].classes[rival], verdict.rival_trust[i] = chances[rival] / wrong;
      if (evidence_.believed) verdict.rival_trust[i] /= 1 + unnamed_odds(i, rival);
      for (int slot = 1; slot < kSlots; ++slot) {
        rates[i] += chances[slot] * std::log(likelihoods[slot] / likelihoods[0]);
      }
    });

    // People err most on hard samples, where the fit has put their errors down to the evidence. If
    // the noise shows such a bias, the evidence counts up to twice. The order stays.
    double wrong = 1e-300;
    for (const double odds : log_odds) wrong += 1 / (1 + std::exp(-odds));
    const double usual = std::accumulate(rates.begin(), rates.end(), 0.0) / wrong;
    for (int64_t i = 0; i < n_; ++i) {
      log_odds[i] += noise_->bias() * (log_odds[i] - usual);
      if (!evidence_.believed) continue;
      log_odds[i] = std::log(std::exp(std::min(log_odds[i], 80.0)) + unnamed_[i] + 1e-300);
    }
    if (evidence_.shaped)
      verdict.memorised = expose_memorised(evidence_, members_, lists_, log_odds, algebra_);

    for (int64_t i = 0; i < n_; ++i) {
      double doubt = 1 / (1 + std::exp(-log_odds[i]));
      // A class of one or two has nobody to speak for it, so silence says little against it.
      if (classmates(i) < 32 && doubt > noise_->rate())
        doubt -= std::ldexp(doubt - noise_->rate(), -2 * classmates(i));
      // Evidence without merit accuses nobody, but still puts the samples in order.
      doubt *= std::max(verdict.merit, 0.01);
      verdict.trust[i] = 1 - doubt, verdict.rival_trust[i] *= doubt;
    }
    verdict.outliers = find_outliers(evidence_, members_, chances_, algebra_.team);
  }

  const Evidence& evidence_;
  const Algebra algebra_;
  const int64_t n_;
  const Witnesses witnesses_;
  const Lists members_;
  Weights weights_ = kUsualWeights, most_ = {kHeaviest, kHeaviest, kHeaviest};
  std::vector<Vote> votes_;
  std::vector<Shortlist> lists_;
  std::vector<Chances> chances_, posteriors_;  // of each slot, before and after the label is seen
  std::vector<float> unnamed_;
  std::vector<double> levels_;  // the score that each class's sound members get
  double unnamed_prior_ = 0;
  std::optional<NoiseModel> noise_;
};

}  // namespace

Verdict judge(const Evidence& evidence, const Host& host) {
  cpu::Crew crew(evidence.codes.size < 600 ? 1 : host.threads,
                 host.limits);  // less than starting a thread
  return Judge(evidence, {cpu::kernels_of(host.isa), cpu::Team(crew)}).decide();
}

}  // namespace pycrust::trust
