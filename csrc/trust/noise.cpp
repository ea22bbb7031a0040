// A likelihood cannot say how much noise there is: a plausible wrong label and a right one on a
// hard sample look the same, and fitted evidence explains either away. But where the class is
// beyond doubt, a label that differs is wrong. So the rates are measured on those samples, which
// the literature calls anchor points, and taken to hold for the rest.
#include "trust/noise.h"

#include <cmath>
#include <numeric>
#include <unordered_map>

namespace pycrust::trust {
namespace {

// The anchors are the samples with less doubt than this or 1 / n, and at least this share or number
// of the surest. For swaps, they are half of each class.
constexpr double kBeyondDoubt = 0.002, kSureShare = 0.1;
constexpr int64_t kFewestSure = 100;
// Where classes overlap, even the anchors hold some hard samples: up to this share of the overlap.
constexpr double kOverlapAmongSure = 0.04;
// No data is taken for cleaner than this, or one blatant error would be put down to the evidence.
constexpr double kLeastNoise = 0.01;
constexpr double kFewErrors = 10;

// The chance of all but the likeliest class, summed so that small ones keep their order.
float doubt(const Chances& chances) {
  const int top = likeliest(chances);
  float sum = 0;
  for (int slot = 0; slot < kSlots; ++slot) sum += slot == top ? 0 : chances[slot];
  return sum;
}

using Ranked = std::pair<float, int32_t>;  // a sample's doubt, and the sample

// Among equal rows, those with a wrong label seem a little surer, since only they are judged
// without it. A factor that has nothing to do with the labels drowns that, and breaks ties.
Ranked ranked(const Chances& chances, int64_t i) {
  const float draw = (uint32_t(i) * 2654435761u >> 8) * 0x1p-24f;
  return {doubt(chances) * (1 + 2 * draw), i};
}

}  // namespace

int likeliest(const Chances& chances) {
  return std::max_element(chances.begin(), chances.begin() + kOthers) - chances.begin();
}

NoiseModel::NoiseModel(const std::vector<Shortlist>& lists, const std::vector<Chances>& chances,
                       const Lists& members, const Evidence& evidence)
    : lists_(lists),
      curated_(evidence.curated || evidence.shaped),
      classes_(members.count),
      swaps_(1),
      places_(lists.size()),
      sizes_(classes_),
      kept_(classes_) {
  // A class of one has nobody to speak for it, so it would always seem wrong.
  std::vector<bool> used(classes_);
  for (size_t i = 0; i < lists.size(); ++i) {
    const int32_t label = lists[i].classes[0];
    if (evidence.believed && evidence.believed[i]) continue;
    used[label] = true;
    if (members[label].size > 1) judged_.push_back(i);
  }
  other_labels_ = std::max<int64_t>(std::count(used.begin(), used.end(), true) - 1, 1);
  measure(chances);
  find_swaps(chances);
}

void NoiseModel::measure(const std::vector<Chances>& chances) {
  const int64_t n = judged_.size(), half = (n + 1) / 2;
  std::vector<Ranked> order(n);
  int64_t sure = 0;
  for (int64_t at = 0; at < n; ++at) {
    order[at] = ranked(chances[judged_[at]], judged_[at]);
    sure += doubt(chances[judged_[at]]) < std::max(kBeyondDoubt, 1.0 / n);
  }
  // Where the labels had a say in the rows, the very surest are those that their labels suit.
  const int64_t fewest = curated_ ? half : std::max<int64_t>(kSureShare * n, kFewestSure);
  sure = std::max(sure, std::min(half, fewest));
  const auto [near, far] = std::minmax(sure, half);
  std::nth_element(order.begin(), order.begin() + far, order.end());
  std::nth_element(order.begin(), order.begin() + near, order.begin() + far);

  // Half of the blunders name a class in the lower half of the ranking, and next to nothing else
  // does but a swap. So they can be counted on far more samples than the anchors.
  const double each = blunders_ / other_labels_,
               blunders_per_remote = (classes_ - 1.0) / (classes_ / 2);
  double differing = 0, blunders[2] = {};  // in the easy and the hard half
  exposed_.clear();
  for (int64_t at = 0; at < n; ++at) {
    const int64_t i = order[at].second;
    const int top = likeliest(chances[i]);
    if (!top) continue;
    ++differing;
    if (at < sure) exposed_.push_back(i);
    blunders[at >= half] +=
        lists_[i].remote * blunders_per_remote * each / (each + swap_rate(i, top));
  }
  rate_ = exposed_.size() / (sure + 1e-9);
  const double error = std::sqrt(rate_ * (1 - rate_) / (sure + 1e-9));
  blunders_ = std::min(blunders[0] / (half + 1e-9), rate_ + error + 1 / (sure + 1e-9));
  seen_ = std::max({rate_, blunders_, 1.0 / lists_.size()});
  blunders_ = std::clamp(blunders_, std::max(1.0 / lists_.size(), kLeastNoise), 0.9);

  const double overlap = std::max(differing / (n + 1e-9) - rate_, 0.0), rest = rate_ - blunders_;
  const double beyond_doubt = rest - 2 * error - kOverlapAmongSure * overlap;
  structure_ = beyond_doubt > 0 ? std::min(2 * beyond_doubt / rest, 1.0) : 0;
  bias_ = std::clamp(blunders[1] / (n - half + 1e-9) / blunders_ - 1, structure_, 1.0);
  // Too few errors do not show their kind, which is then taken to be halfway between the two.
  const double few = std::min(1.0, kFewErrors / (blunders_ * lists_.size()));
  bias_ = std::max(bias_, 0.5 * std::max(few, kLeastNoise / blunders_));
  // Errors that are neither hard samples nor clearly of another kind count as blunders.
  blunders_ += (1 - structure_) * std::max(rest - kOverlapAmongSure * overlap, 0.0);
  set_rates();
}

// Marks the surer half of the samples that look like each class, and counts those in sizes_.
std::vector<bool> NoiseModel::class_anchors(const std::vector<Chances>& chances, Span tops) {
  const Inverted alike = invert(tops, classes_, 1);
  std::vector<bool> anchors(tops.size);
  std::vector<Ranked> order;
  for (int64_t c = 0; c < classes_; ++c) {
    order.clear();
    for (int64_t at = alike.offsets[c]; at < alike.offsets[c + 1]; ++at) {
      order.push_back(ranked(chances[alike.items[at]], alike.items[at]));
    }
    const int64_t half = (order.size() + 1) / 2;
    std::nth_element(order.begin(), order.begin() + half, order.end());
    for (int64_t at = 0; at < half; ++at) anchors[order[at].second] = true;
    sizes_[c] = half;
  }
  return anchors;
}

// Lists the swaps that some sample shows, and counts them among each class's anchors.
void NoiseModel::find_swaps(const std::vector<Chances>& chances) {
  const int64_t n = lists_.size();
  std::vector<int64_t> tops(n);
  for (int64_t i = 0; i < n; ++i) tops[i] = lists_[i].classes[likeliest(chances[i])];
  const std::vector<bool> anchors = class_anchors(chances, {tops.data(), n});

  std::unordered_map<int64_t, uint32_t> known;
  const auto place = [&](int64_t truth, int64_t label) {
    const auto found = known.find(truth * classes_ + label);
    return found == known.end() ? 0 : found->second;
  };
  for (int64_t i = 0; i < n; ++i) {
    const int32_t label = lists_[i].classes[0];
    if (tops[i] == label) continue;
    const auto [found, added] = known.try_emplace(tops[i] * classes_ + label, swaps_.size());
    if (added) swaps_.push_back({int32_t(tops[i]), label});
    swaps_[found->second].count += anchors[i], ++swaps_[found->second].shown;
  }
  for (int64_t i = 0; i < n; ++i) {
    const auto& classes = lists_[i].classes;
    for (int slot = 1; classes[slot] != Shortlist::kNone; ++slot) {
      places_[i][slot] = place(classes[slot], classes[0]);
    }
  }

  // Half of a true swap's samples are anchors. Of an overlap's, a fifth are, or two fifths if it is
  // so deep that as many go the other way. The margin is two and a half standard errors.
  for (Swap& swap : swaps_) {
    const double blunders = sizes_[swap.truth] * blunders_ / other_labels_;
    const double back = std::min(swaps_[place(swap.label, swap.truth)].shown, swap.shown);
    const double by_overlap = (std::max(swap.shown - 2 * blunders, 0.0) + back) / 5;
    swap.evident = swap.count - blunders - by_overlap > 2.5 * std::sqrt(swap.shown / 4);
  }
  set_rates();
}

void NoiseModel::recount(const std::vector<Chances>& posteriors) {
  for (Swap& swap : swaps_) swap.count = 0;
  std::fill(sizes_.begin(), sizes_.end(), 0.0);
  for (size_t i = 0; i < lists_.size(); ++i) {
    for (int slot = 0; slot < kOthers && lists_[i].classes[slot] != Shortlist::kNone; ++slot) {
      sizes_[lists_[i].classes[slot]] += posteriors[i][slot];
      swaps_[places_[i][slot]].count += posteriors[i][slot];
    }
  }
  set_rates();
}

// A swap's rate is its count beyond the blunders', shrunk by what chance could add. Errors that are
// neither are confusions.
void NoiseModel::set_rates() {
  std::fill(kept_.begin(), kept_.end(), 1.0f);
  swapped_ = 0;
  for (size_t at = 1; at < swaps_.size(); ++at) {
    Swap& swap = swaps_[at];
    const double size = sizes_[swap.truth], expected = size * blunders_ / other_labels_;
    const double excess = swap.count - expected, chance = std::sqrt(expected) + 1;
    const double struck = excess > chance ? excess - chance * chance / excess : 0;
    swap.rate = (swap.evident ? 1 : structure_) * struck / (size + 1);
    kept_[swap.truth] -= swap.rate, swapped_ += swap.rate * size;
  }
  swapped_ /= std::accumulate(sizes_.begin(), sizes_.end(), 1e-9);
  confusions_ = structure_ * std::max(rate_ - blunders_ - swapped_, 0.0);
  for (float& kept : kept_) kept = std::max(kept - blunders_ - confusions_, 0.05);
}

Chances NoiseModel::likelihoods(int64_t i, const Chances& chances) const {
  const int top = likeliest(chances);
  const float blunder = blunders_ / other_labels_, confusion = confusions_ * chances[0];
  Chances found{kept_[lists_[i].classes[0]]};
  for (int slot = 1; slot < kSlots; ++slot) {
    const float others = slot == top ? doubt(chances) : slot == kOthers ? 1 : 1 - chances[slot];
    found[slot] = blunder + confusion / others + swap_rate(i, slot);
  }
  return found;
}

}  // namespace pycrust::trust
