// A model of how votes and given labels arise from true classes, fitted without clean labels.
//
//   P(true class c | votes)          ~  exp(slope * sqrt(c's share of the vote)) * (size of c)^tilt
//   P(given label y | true class c)  =  flips[c, y]
//
// This is the confusion model of Dawid and Skene (1979) over a softmax, fitted by EM. The slope is
// not fitted, because doubt about the votes and doubt about the labels explain a disagreement
// equally well. It is set so that a unanimous vote is all but certain; what still disagrees is
// label noise.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/team.h"
#include "pycrust/host.h"
#include "pycrust/vote.h"

namespace pycrust {
namespace {

using Shares = Ballots::Shares;
constexpr int kSlots = Ballots::kSlots;
constexpr int kRounds = 6;              // counts of the votes
constexpr int kSteps = 2;               // of EM, for each count
constexpr double kUnanimousOdds = 400;  // on a class that has every vote, against all the others
constexpr double kFirstNoise = 0.2;
// No flip is taken for rarer than this much noise, spread evenly. Otherwise a few blatant errors in
// a large clean set would be put down to the vote.
constexpr double kLeastNoise = 0.02;
// Each class's flips are shrunk towards the overall rate, spread evenly, by this many samples.
constexpr double kPriorSamples = 20;
constexpr double kTiltPrecision = 2;  // of a Gaussian prior at 0
// Relative to the mean. Tilted any further, a rare class would claim the labels flipped into it.
constexpr double kSmallestSize = 0.4;
constexpr double kLargestTilt = 25;  // in the exponent, to keep products within float

// Calls task(i) for each of n samples. All of a deliberation's loops share one start of the
// threads, so even short ones are worth dividing.
template <class Task>
void each_sample(cpu::Team team, int64_t n, const Task& task) {
  // In few pieces, a sample mostly stays with one thread, and in its cache.
  const int64_t step = std::clamp<int64_t>(n / team.size() + 1, 400, 1 << 14);
  team.each_piece(n, step, [&](int64_t first, int64_t size, int) {
    for (int64_t i = first; i < first + size; ++i) task(i);
  });
}

class NoiseModel {
 public:
  explicit NoiseModel(const Ballots& ballots)
      : posteriors(ballots.classes.size()),
        classes_(ballots.classes),
        class_count_(ballots.class_count),
        slope_(std::log(kUnanimousOdds * (class_count_ - 1))),
        pairs_(classes_.size()),
        derivatives_(classes_.size()) {
    std::vector<int64_t> given(classes_.size());
    for (size_t i = 0; i < classes_.size(); ++i) given[i] = classes_[i][0];
    const Inverted members = invert({given.data(), int64_t(given.size())}, class_count_, 1);
    std::vector<int64_t> latest(class_count_, -1);  // each true class's last place in flips_
    for (int32_t label = 0; label < class_count_; ++label) {
      const int64_t first = flips_.size();
      sizes_.push_back(members.offsets[label + 1] - members.offsets[label]);
      for (int64_t at = members.offsets[label]; at < members.offsets[label + 1]; ++at) {
        for (int slot = 0; slot < kSlots; ++slot) {
          // Empty slots have no probability, so they may stand for any pair.
          const int32_t listed = classes_[members.items[at]][slot];
          const int32_t truth = listed == Ballots::kEmpty ? label : listed;
          if (latest[truth] < first) {
            latest[truth] = flips_.size();
            flips_.push_back({truth, truth == label, float(even(truth == label))});
          }
          pairs_[members.items[at]][slot] = latest[truth];
        }
      }
    }
    terms_.resize(flips_.size());
  }

  // Each slot's odds by the vote alone. The root gives a count the same variance at any share.
  Shares odds(int64_t i, const Shares& shares) const {
    Shares found;
    float unlisted = class_count_;
    for (int slot = 0; slot < kSlots; ++slot) {
      const float filled = classes_[i][slot] != Ballots::kEmpty;
      found[slot] = filled * std::exp(slope_ * std::sqrt(shares[slot]));
      unlisted -= filled;
    }
    const float each = shares[kSlots] / std::max(unlisted, 1.0f);
    found[kSlots] = unlisted * std::exp(slope_ * std::sqrt(each));
    return found;
  }

  // Improves the fit to the odds of a new count.
  void fit(const std::vector<Shares>& odds, cpu::Team team) {
    const double mean = std::accumulate(sizes_.begin(), sizes_.end(), 0.0) / class_count_;
    std::vector<double> logs(class_count_);
    for (int64_t c = 0; c < class_count_; ++c) {
      logs[c] = std::log(std::max(sizes_[c] / mean, kSmallestSize));
    }
    const double mean_log = std::accumulate(logs.begin(), logs.end(), 0.0) / class_count_;
    std::vector<Terms> by_size(class_count_);
    for (int step = 0; step < kSteps; ++step) {
      for (int64_t c = 0; c < class_count_; ++c) by_size[c] = of_size(logs[c]);
      for (size_t f = 0; f < flips_.size(); ++f) {
        terms_[f] = by_size[flips_[f].truth] * of_flip(flips_[f].chance);
      }
      const Terms unlisted = of_size(mean_log) * of_flip(even(false));
      each_sample(team, odds.size(), [&](int64_t i) { infer(i, odds[i], unlisted); });
      refit_flips();
      refit_tilt();
    }
  }

  std::vector<Shares> posteriors;  // P(true class = slot)

 private:
  // A true class and a given label. Only those that some ballot holds are stored.
  struct Flip {
    int32_t truth;
    bool right;
    float chance;  // of the label, given the class
  };

  // What a unit of a class's odds adds to four sums: its probability before and after the given
  // label is seen, and those two times the logarithm of its size.
  using Terms = float __attribute__((vector_size(16)));
  enum { kBefore, kAfter, kSizeBefore, kSizeAfter };

  Terms of_size(float log) const {
    return std::exp(float(std::clamp(tilt_ * log, -kLargestTilt, kLargestTilt))) *
           Terms{1, 1, log, log};
  }
  static Terms of_flip(float chance) { return Terms{1, chance, 1, chance}; }

  // A flip's chance if the noise were spread evenly.
  double even(bool right) const { return right ? 1 - noise_ : noise_ / (class_count_ - 1); }

  void infer(int64_t i, const Shares& odds, Terms unlisted) {
    Shares joint;
    Terms sums{};
    for (int slot = 0; slot <= kSlots; ++slot) {
      const Terms own = odds[slot] * (slot < kSlots ? terms_[pairs_[i][slot]] : unlisted);
      joint[slot] = own[kAfter];
      sums += own;
    }
    for (int slot = 0; slot <= kSlots; ++slot) posteriors[i][slot] = joint[slot] / sums[kAfter];
    derivatives_[i] = sums[kSizeAfter] / sums[kAfter] - sums[kSizeBefore] / sums[kBefore];
  }

  void refit_flips() {
    std::vector<double> counts(flips_.size());
    double unlisted = 0, right = 0;
    for (size_t i = 0; i < pairs_.size(); ++i) {
      for (int slot = 0; slot < kSlots; ++slot) counts[pairs_[i][slot]] += posteriors[i][slot];
      unlisted += posteriors[i][kSlots];
      right += posteriors[i][0];
    }
    sizes_.assign(class_count_, unlisted / class_count_);
    for (size_t f = 0; f < flips_.size(); ++f) sizes_[flips_[f].truth] += counts[f];
    noise_ = std::clamp(1 - right / pairs_.size(), kLeastNoise, 1 - kLeastNoise);
    const double least = kLeastNoise / (class_count_ - 1);
    for (size_t f = 0; f < flips_.size(); ++f) {
      const double shrunk = counts[f] + kPriorSamples * even(flips_[f].right);
      flips_[f].chance = std::max(shrunk / (sizes_[flips_[f].truth] + kPriorSamples), least);
    }
  }

  // One damped Newton step on the likelihood.
  void refit_tilt() {
    double gradient = -kTiltPrecision * tilt_, curvature = 2 * kTiltPrecision;
    for (const double own : derivatives_) gradient += own, curvature += own * own;
    tilt_ += 0.8 * std::clamp(gradient / curvature, -1.0, 1.0);
  }

  const std::vector<Ballots::Classes>& classes_;
  const int64_t class_count_;
  const float slope_;
  std::vector<Flip> flips_;
  std::vector<Terms> terms_;                         // of each flip
  std::vector<std::array<uint32_t, kSlots>> pairs_;  // each slot's place in flips_
  std::vector<float> derivatives_;                   // of each sample's likelihood, by the tilt
  std::vector<double> sizes_;                        // of the true classes; at first, the given
  double noise_ = kFirstNoise;
  // Usually falls below 0, which undoes the pull of large classes and of classes of hubs.
  double tilt_ = 0;
};

// For each sample, how many others have its label.
std::vector<int32_t> count_classmates(const Ballots& ballots) {
  std::vector<int32_t> sizes(ballots.class_count), classmates(ballots.classes.size());
  for (const Ballots::Classes& listed : ballots.classes) ++sizes[listed[0]];
  for (size_t i = 0; i < classmates.size(); ++i) classmates[i] = sizes[ballots.classes[i][0]] - 1;
  return classmates;
}

// From the standard errors by which the given labels' share of the vote exceeds chance.
double merit_of(const std::vector<Shares>& shares, const std::vector<int32_t>& classmates) {
  const double n = shares.size();
  double mean = 0, square = 0;
  for (size_t i = 0; i < shares.size(); ++i) {
    const double all = std::accumulate(shares[i].begin(), shares[i].end(), 0.0f);
    const double excess = shares[i][0] - all * classmates[i] / (n - 1);
    mean += excess, square += excess * excess;
  }
  mean /= n;
  const double deviation = std::sqrt(std::max(square / n - mean * mean, 0.0));
  const double standard_errors = mean * std::sqrt(n) / (deviation + 1e-6);
  // Neighbours come in pairs, so chance alone spreads this by about 1.4.
  return std::clamp(standard_errors / 2.5 - 1, 0.0, 1.0);
}

// Raises the trust where the vote has little to go on.
void give_benefit_of_doubt(const Ballots& ballots, const std::vector<int32_t>& classmates,
                           double merit, double* trust) {
  const int64_t n = classmates.size();
  const double mean = std::accumulate(trust, trust + n, 0.0) / n;
  for (int64_t i = 0; i < n; ++i) {
    // A class of one or two has nobody to speak for it, so silence says little against it.
    const int witnesses = classmates[i] - ballots.copies[i];
    if (witnesses < 32) trust[i] += std::ldexp(std::max(mean - trust[i], 0.0), -2 * witnesses);
    // A vote without merit accuses nobody, but still puts the samples in order.
    trust[i] += (1 - std::max(merit, 0.01)) * (1 - trust[i]);
  }
}

}  // namespace

// The vote is repeated, each voter splitting its vote by what the last round made of its label.
// Under a systematic flip, 60 right and 40 wrong labels in a hundred barely settle one vote, but
// the corrected labels settle the next.
double deliberate(const Ballots& ballots, double* trust, int64_t* rivals, const Limits& limits) {
  const int64_t n = ballots.classes.size();
  const std::vector<int32_t> classmates = count_classmates(ballots);
  NoiseModel model(ballots);
  std::vector<Ballots::Vote> votes(n);
  for (int64_t i = 0; i < n; ++i) votes[i] = {{ballots.classes[i][0]}, {1}};
  std::vector<Shares> counted(n);  // the shares, and then their odds
  cpu::Crew crew(ballots.threads, limits);
  const cpu::Team team(crew);
  double merit = 0;
  for (int round = 0; round < kRounds; ++round) {
    each_sample(team, n, [&](int64_t i) { counted[i] = ballots.shares_of(i, votes.data()); });
    if (!round) merit = merit_of(counted, classmates);
    each_sample(team, n, [&](int64_t i) { counted[i] = model.odds(i, counted[i]); });
    model.fit(counted, team);
    each_sample(team, n, [&](int64_t i) {
      const Shares& chances = model.posteriors[i];
      const int slot = std::max_element(&chances[1], &chances[kSlots]) - &chances[0];
      votes[i] = {{ballots.classes[i][0], ballots.classes[i][slot]}, {chances[0], chances[slot]}};
    });
  }
  for (int64_t i = 0; i < n; ++i) {
    // As a ratio in double, so that samples near 1 keep their order.
    const Shares& chances = model.posteriors[i];
    trust[i] = chances[0] / std::accumulate(chances.begin(), chances.end(), 0.0);
    rivals[i] = votes[i].choices[votes[i].choices[1] != Ballots::kEmpty];
  }
  give_benefit_of_doubt(ballots, classmates, merit, trust);
  return merit;
}

}  // namespace pycrust
