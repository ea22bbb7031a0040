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

// It stores only the flips that some ballot holds.
class NoiseModel {
 public:
  NoiseModel(const std::vector<Ballots::Classes>& classes, int threads, const Limits& limits)
      : posteriors(classes.size()),
        classes_(classes),
        threads_(threads),
        limits_(limits),
        pairs_(classes.size()),
        scores_(classes.size()) {
    std::vector<int64_t> given(classes.size());
    for (size_t i = 0; i < classes.size(); ++i) given[i] = classes[i][0];
    class_count_ = *std::max_element(given.begin(), given.end()) + 1;
    slope_ = std::log(kUnanimousOdds * (class_count_ - 1));
    const Inverted members = invert({given.data(), int64_t(given.size())}, class_count_, 1);
    std::vector<int64_t> latest(class_count_, -1);
    for (int32_t label = 0; label < class_count_; ++label) {
      const int64_t first = flips_.size();
      sizes_.push_back(members.offsets[label + 1] - members.offsets[label]);
      for (int64_t at = members.offsets[label]; at < members.offsets[label + 1]; ++at) {
        for (int slot = 0; slot < kSlots; ++slot) {
          // Empty slots have no probability, so they may stand for any pair.
          const int32_t listed = classes[members.items[at]][slot];
          const int32_t truth = listed == Ballots::kEmpty ? label : listed;
          if (latest[truth] < first) {
            latest[truth] = flips_.size();
            flips_.push_back({truth, truth == label, 0, float(even(truth == label))});
          }
          pairs_[members.items[at]][slot] = latest[truth];
        }
      }
    }
  }

  // Improves the fit to new vote shares, which it overwrites.
  void fit(std::vector<Ballots::Shares>& shares) {
    cpu::Crew crew(threads_, limits_);
    const cpu::Team team(crew);
    team.each_row(shares.size(), 30, [&](int64_t i) { to_odds(classes_[i], shares[i]); });
    const double mean = std::accumulate(sizes_.begin(), sizes_.end(), 0.0) / class_count_;
    std::vector<double> logs(class_count_ + 1);  // the last is for the classes off the ballot
    for (int64_t c = 0; c < class_count_; ++c) {
      logs.back() += (logs[c] = std::log(std::max(sizes_[c] / mean, kSmallestSize))) / class_count_;
    }
    for (int step = 0; step < kSteps; ++step) {
      for (Flip& flip : flips_) flip.size = tilted(logs[flip.truth]);
      const Flip unlisted{0, false, 0, float(even(false)), tilted(logs.back())};
      team.each_row(shares.size(), 15, [&](int64_t i) { infer(i, shares[i], unlisted); });
      refit_flips();
      refit_tilt();
    }
  }

  // Of the true classes; before the first fit, of the given ones.
  const std::vector<double>& sizes() const { return sizes_; }

  std::vector<Ballots::Shares> posteriors;  // P(true class = slot)

 private:
  struct Size {
    float log, factor;
  };
  struct Flip {
    int32_t truth;
    bool right;
    double count;
    float chance;
    Size size{};  // of the true class
  };

  double even(bool right) const { return right ? 1 - noise_ : noise_ / (class_count_ - 1); }

  Size tilted(double log) const {
    return {float(log), std::exp(float(std::clamp(tilt_ * log, -kLargestTilt, kLargestTilt)))};
  }

  // The root gives a count the same variance at any share.
  void to_odds(const Ballots::Classes& listed, Ballots::Shares& shares) const {
    float unlisted = class_count_;
    for (int slot = 0; slot < kSlots; ++slot) {
      const float filled = listed[slot] != Ballots::kEmpty;
      shares[slot] = filled * std::exp(slope_ * std::sqrt(shares[slot]));
      unlisted -= filled;
    }
    shares[kSlots] =
        unlisted * std::exp(slope_ * std::sqrt(shares[kSlots] / std::max(unlisted, 1.0f)));
  }

  // Each slot's probability before and after seeing the given label.
  void infer(int64_t i, const Ballots::Shares& odds, const Flip& unlisted) {
    Ballots::Shares joint;
    float before = 0, after = 0, size_before = 0, size_after = 0;
    for (int slot = 0; slot <= kSlots; ++slot) {
      const Flip& flip = slot < kSlots ? flips_[pairs_[i][slot]] : unlisted;
      const float prior = odds[slot] * flip.size.factor;
      joint[slot] = prior * flip.chance;
      before += prior, size_before += prior * flip.size.log;
      after += joint[slot], size_after += joint[slot] * flip.size.log;
    }
    for (int slot = 0; slot <= kSlots; ++slot) posteriors[i][slot] = joint[slot] / after;
    scores_[i] = size_after / after - size_before / before;
  }

  void refit_flips() {
    double unlisted = 0, right = 0;
    for (Flip& flip : flips_) flip.count = 0;
    for (size_t i = 0; i < pairs_.size(); ++i) {
      for (int slot = 0; slot < kSlots; ++slot)
        flips_[pairs_[i][slot]].count += posteriors[i][slot];
      unlisted += posteriors[i][kSlots];
      right += posteriors[i][0];
    }
    sizes_.assign(class_count_, unlisted / class_count_);
    for (const Flip& flip : flips_) sizes_[flip.truth] += flip.count;
    noise_ = std::clamp(1 - right / pairs_.size(), kLeastNoise, 1 - kLeastNoise);
    const double least = kLeastNoise / (class_count_ - 1);
    for (Flip& flip : flips_) {
      const double shrunk = flip.count + kPriorSamples * even(flip.right);
      flip.chance = std::max(shrunk / (sizes_[flip.truth] + kPriorSamples), least);
    }
  }

  // One damped Newton step on the likelihood, from each sample's derivative.
  void refit_tilt() {
    double gradient = -kTiltPrecision * tilt_, curvature = 2 * kTiltPrecision;
    for (const double score : scores_) gradient += score, curvature += score * score;
    tilt_ += 0.8 * std::clamp(gradient / curvature, -1.0, 1.0);
  }

  const std::vector<Ballots::Classes>& classes_;
  const int threads_;
  const Limits& limits_;
  int64_t class_count_;
  std::vector<std::array<uint32_t, kSlots>> pairs_;  // places in flips_
  std::vector<float> scores_;
  std::vector<Flip> flips_;
  std::vector<double> sizes_;
  double noise_ = kFirstNoise;
  // Usually falls below 0, which undoes the pull of large classes and of classes of hubs.
  double tilt_ = 0;
  float slope_;
};

double merit_of(const Ballots& ballots, const std::vector<Ballots::Shares>& shares,
                const std::vector<double>& sizes) {
  const double n = shares.size();
  double mean = 0, square = 0;
  for (size_t i = 0; i < shares.size(); ++i) {
    const double chance = (sizes[ballots.classes[i][0]] - 1) / (n - 1);
    const double excess =
        shares[i][0] - std::accumulate(shares[i].begin(), shares[i].end(), 0.0f) * chance;
    mean += excess, square += excess * excess;
  }
  mean /= n;
  const double deviation = std::sqrt(std::max(square / n - mean * mean, 0.0));
  const double standard_errors = mean * std::sqrt(n) / (deviation + 1e-6);
  // Neighbours come in pairs, so chance alone spreads this by about 1.4.
  return std::clamp(standard_errors / 2.5 - 1, 0.0, 1.0);
}

}  // namespace

// The vote is repeated, each voter splitting its vote by what the last round made of its label.
// Under a systematic flip, 60 right and 40 wrong labels in a hundred barely settle one vote, but
// the corrected labels settle the next.
double deliberate(const Ballots& ballots, double* trust, int64_t* rivals, const Limits& limits) {
  const int64_t n = ballots.classes.size();
  NoiseModel model(ballots.classes, ballots.threads, limits);
  std::vector<Ballots::Vote> votes(n);
  std::vector<Ballots::Shares> shares(n);
  for (int64_t i = 0; i < n; ++i) votes[i] = {{ballots.classes[i][0]}, {1}};
  double merit = 0;
  for (int round = 0; round < kRounds; ++round) {
    ballots.count(votes.data(), shares.data(), limits);
    if (!round) merit = merit_of(ballots, shares, model.sizes());
    model.fit(shares);
    for (int64_t i = 0; i < n; ++i) {
      const Ballots::Shares& chances = model.posteriors[i];
      const int slot = std::max_element(&chances[1], &chances[kSlots]) - &chances[0];
      votes[i] = {{ballots.classes[i][0], ballots.classes[i][slot]}, {chances[0], chances[slot]}};
    }
    if (limits.poll) limits.poll(0);
  }
  for (int64_t i = 0; i < n; ++i) {
    // As a ratio in double, so that samples near 1 keep their order.
    const Ballots::Shares& chances = model.posteriors[i];
    trust[i] = chances[0] / std::accumulate(chances.begin(), chances.end(), 0.0);
    rivals[i] = votes[i].choices[votes[i].choices[1] != Ballots::kEmpty];
  }
  return merit;
}

}  // namespace pycrust
