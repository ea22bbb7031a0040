// Three kinds of evidence. Neighbours follow a class of any shape, but cannot tell a near miss from
// an absurd label, since neither gets a vote. The angle to each class's centroid grades them all.
// A model may know what the rows do not show.
#include "trust/evidence.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

namespace pycrust::trust {
namespace {

// The voice of a neighbour that does not count the sample among its own neighbours. Hubs, and the
// crowd around a small cluster, are such neighbours.
constexpr float kOneWay = 1.0f / 9;
// The lead in the vote from which neighbours overrule the centroids, and that at which they have.
constexpr float kFirmLead = 0.3f, kFullLead = 0.5f;
// The weight of one blank vote, so that a sample with only faint voters gets a faint verdict.
constexpr float kBlank = 1;
constexpr int64_t kLargestPanel = 128;
constexpr float kLeastChance = 0.01f;  // that a model gives a class, relative to an even one
constexpr float kFaint = 1e-3f;        // a share of a vote that is not worth counting
constexpr int64_t kPiece = 64;

// A voter's weight falls from the second neighbour to the last (Dudani 1976), so it depends on
// neither the scale nor the density of the data.
struct Reach {
  float near, slope;
  float nearness(float apart) const { return std::clamp(1 - (apart - near) * slope, 0.0f, 1.0f); }
};

float inverse_sinh(float x) {
  return std::copysign(std::log(std::abs(x) + std::sqrt(x * x + 1)), x);
}

}  // namespace

double Shortlist::score(int slot, const Weights& weights) const {
  double sum = 0;
  for (int s = 0; s < kSources; ++s) sum += weights[s] * evidence[s][slot];
  return sum;
}

Chances Shortlist::chances(const Weights& weights) const {
  Chances found{};
  for (int s = 0; s < kSources; ++s) {
    for (int slot = 0; slot < kSlots; ++slot) found[slot] += float(weights[s]) * evidence[s][slot];
  }
  found[kOthers] += log_others;
  for (int slot = 1; slot < kOthers; ++slot) {
    if (classes[slot] == kNone) found[slot] = -HUGE_VALF;
  }
  const float top = *std::max_element(found.begin(), found.end());
  float sum = 0;
  for (float& value : found) {
    sum += value = value > -HUGE_VALF ? std::exp(std::max(value - top, -40.0f)) : 0;
  }
  for (float& value : found) value /= sum;
  return found;
}

Witnesses::Witnesses(const Evidence& evidence, const Algebra& algebra)
    : evidence_(evidence), algebra_(algebra) {
  const auto& [rows, distances, k] = evidence.neighbours;
  const Span codes = evidence.codes;
  members_ = invert(codes, *std::max_element(codes.begin(), codes.end()) + 1, 1);
  panel_.resize(std::min(classes(), kLargestPanel));
  for (size_t at = 0; at < panel_.size(); ++at) panel_[at] = at * classes() / panel_.size();

  std::vector<Reach> reach(codes.size);
  for (int64_t i = 0; i < codes.size; ++i) {
    const float* apart = distances + i * k;
    int64_t second = 0;
    for (int met = 0; second < k - 1 && (met += rows[i * k + second] >= 0) < 2;) ++second;
    const float near = apart[second], far = apart[k - 1];
    reach[i] = {near, 1 / std::max(far - near, 1e-4f * far + 1e-30f)};
  }
  voters_.reset(new Voter[codes.size * k]);
  algebra.team.each_row(codes.size, 5 * k, [&, rows = rows, apart = distances, k = k](int64_t i) {
    float sum = kBlank;
    for (int64_t at = i * k; at < (i + 1) * k; ++at) {
      if (rows[at] < 0) {
        voters_[at] = {int32_t(i), 0};
        continue;
      }
      const float voice = kOneWay + (1 - kOneWay) * reach[rows[at]].nearness(apart[at]);
      voters_[at] = {int32_t(rows[at]), voice * std::sqrt(reach[i].nearness(apart[at]))};
      sum += voters_[at].weight;
    }
    for (int64_t at = i * k; at < (i + 1) * k; ++at) voters_[at].weight /= sum;
  });
}

// Each class's sum of embedded rows. A sample is taken out of a sum that it is compared with, so
// its scores are those of a fit to all the others.
class Witnesses::Centroids {
 public:
  Centroids(const Witnesses& witnesses, const std::vector<Vote>& votes)
      : rows_(witnesses.evidence_.embedding),
        votes_(votes),
        sums_(witnesses.classes(), rows_.width + 1),
        squares_(sums_.rows),
        panel_(sums_.cols, witnesses.panel_.size()) {
    std::vector<int64_t> keys(2 * votes.size());
    for (size_t at = 0; at < keys.size(); ++at) {
      keys[at] = votes[at / 2].strengths[at % 2] > kFaint ? votes[at / 2].classes[at % 2] : -1;
    }
    const Inverted backers = invert({keys.data(), int64_t(keys.size())}, sums_.rows, 2);
    const int64_t m = sums_.cols;
    witnesses.algebra_.team.each_row(
        sums_.rows, double(m) * votes.size() / sums_.rows, [&](int64_t c) {
          std::vector<double> sum(m);
          for (int64_t at = backers.offsets[c]; at < backers.offsets[c + 1]; ++at) {
            const float *row = rows_[backers.items[at]], part = part_in(backers.items[at], c);
            for (int64_t j = 0; j < m; ++j) sum[j] += part * row[j];
          }
          std::copy(sum.begin(), sum.end(), sums_[c]);
          squares_[c] = dot(sums_[c], sums_[c], m);
        });
    for (int64_t at = 0; at < panel_.cols; ++at) {
      for (int64_t j = 0; j < m; ++j) panel_[j][at] = sums_[witnesses.panel_[at]][j];
    }
  }

  // The products of some rows with the sums of the panel's classes.
  Dense products(int64_t first, int64_t count, const Algebra& algebra) const {
    Dense found(count, panel_.cols);
    algebra.alone().multiply(rows_[first], rows_.stride(), count, panel_, found);
    return found;
  }
  float product(int64_t i, int32_t c) const { return dot(rows_[i], sums_[c], sums_.cols); }
  float cosine(int64_t i, int32_t c, float product) const {
    const float part = part_in(i, c), square = squares_[c] - part * (2 * product - part);
    return square > 1e-3f ? (product - part) / std::sqrt(square) : 0;
  }

 private:
  float part_in(int64_t i, int32_t c) const {
    const Vote& vote = votes_[i];
    const float part =
        c == vote.classes[0] ? vote.strengths[0] : (c == vote.classes[1]) * vote.strengths[1];
    return part > kFaint ? part : 0;
  }

  const Embedding& rows_;
  const std::vector<Vote>& votes_;
  Dense sums_;
  std::vector<float> squares_;
  Dense panel_;
};

// One thread's space for scoring a sample's candidates: the panel, and the classes that are named.
class Witnesses::Hearing {
 public:
  Hearing(const Witnesses& witnesses, const std::vector<Vote>& votes, const Centroids* centroids)
      : all_(witnesses), votes_(votes), centroids_(centroids), places_(witnesses.classes(), -1) {
    for (const int32_t c : all_.panel_) place_of(c);
  }

  // `products` are the sample's with the panel, and `spread` is the usual one of the cosines.
  void draw_up(int64_t i, const float* products, float spread, const Weights& weights,
               Shortlist& out) {
    const int64_t panel = all_.panel_.size();
    for (size_t at = panel; at < candidates_.size(); ++at) places_[candidates_[at].code] = -1;
    candidates_.resize(panel);
    for (Candidate& one : candidates_) one.evidence = {};
    const int32_t given = place_of(all_.evidence_.codes[i]);
    count_votes(i);
    if (all_.evidence_.logits) ask_model(i);
    if (centroids_) compare_centroids(i, products, spread);

    // A class of the panel that has no vote also stands for those that are not candidates.
    int64_t silent = 0;
    for (int64_t at = 0; at < panel; ++at) silent += !candidates_[at].evidence[kVote];
    const float absent = all_.classes() - int64_t(candidates_.size());
    for (size_t at = 0; at < candidates_.size(); ++at) {
      Candidate& one = candidates_[at];
      one.stands_for = int64_t(at) < panel && !one.evidence[kVote] ? 1 + absent / silent : 1;
      one.score = 0;
      for (int s = 0; s < kSources; ++s) one.score += float(weights[s]) * one.evidence[s];
    }
    out.remote = remoteness(given);
    fill(given, weights, out);
  }

 private:
  struct Candidate {
    int32_t code;
    std::array<float, kSources> evidence;
    float score, stands_for;
  };

  int32_t place_of(int32_t c) {
    if (places_[c] < 0) places_[c] = candidates_.size(), candidates_.push_back({c, {}, 0, 0});
    return places_[c];
  }

  Candidate& candidate(int32_t c) {
    const int32_t at = place_of(c);
    return candidates_[at];
  }

  // The root gives a count the same variance at any share.
  void count_votes(int64_t i) {
    const int64_t k = all_.evidence_.neighbours.width;
    for (const Voter* voter = &all_.voters_[i * k]; voter < &all_.voters_[i * k] + k; ++voter) {
      if (!voter->weight) continue;
      const auto& [classes, strengths] = votes_[voter->sample];
      candidate(classes[0]).evidence[kVote] += voter->weight * strengths[0];
      if (strengths[1] > kFaint)
        candidate(classes[1]).evidence[kVote] += voter->weight * strengths[1];
    }
    // A sample's own class is one voter short, which tells in a class of two or three.
    const int64_t given = all_.evidence_.codes[i], size = all_.members()[given].size;
    const bool tied = all_.evidence_.neighbours.distances[i * k + k - 1] == 0;  // so none is missed
    if (!tied && (size == 2 || size == 3)) candidate(given).evidence[kVote] *= size / (size - 1.0f);
    for (Candidate& one : candidates_) one.evidence[kVote] = std::sqrt(one.evidence[kVote]);
  }

  // The inverse sine grades the unlikely classes finely, and leaves the likely ones to the vote.
  void compare_centroids(int64_t i, const float* products, float spread) {
    const size_t panel = all_.panel_.size();
    float mean = 0;
    for (size_t at = 0; at < candidates_.size(); ++at) {
      const int32_t c = candidates_[at].code;
      const float product = at < panel ? products[at] : centroids_->product(i, c);
      candidates_[at].evidence[kLinear] = centroids_->cosine(i, c, product);
      if (at < panel) mean += candidates_[at].evidence[kLinear] / panel;
    }
    for (Candidate& one : candidates_) {
      one.evidence[kLinear] = inverse_sinh((one.evidence[kLinear] - mean) / spread);
    }

    // Where the neighbours firmly back another class, the sample is in a cluster of that class
    // which its one centroid does not describe. The two classes then change places.
    const auto best_by = [&](Source source) -> std::array<float, kSources>& {
      const auto less = [&](auto& a, auto& b) { return a.evidence[source] < b.evidence[source]; };
      return std::max_element(candidates_.begin(), candidates_.end(), less)->evidence;
    };
    auto &local = best_by(kVote), &central = best_by(kLinear);
    const float lead = local[kVote] * local[kVote] - central[kVote] * central[kVote];
    const float moved = std::clamp((lead - kFirmLead) / (kFullLead - kFirmLead), 0.0f, 1.0f) *
                        (central[kLinear] - local[kLinear]);
    local[kLinear] += moved, central[kLinear] -= moved;
  }

  void ask_model(int64_t i) {
    const int64_t classes = all_.classes();
    const float* logits = all_.evidence_.logits + i * classes;
    const float* top = std::max_element(logits, logits + classes);
    place_of(top - logits);
    float sum = 0;
    for (int64_t c = 0; c < classes; ++c) sum += std::exp(logits[c] - *top);
    for (Candidate& one : candidates_) {
      const float chance = std::exp(logits[one.code] - *top) / sum;
      one.evidence[kModel] = std::log(classes * chance + kLeastChance);
    }
  }

  // Ties fall either way.
  float remoteness(int32_t given) const {
    float ahead = 0, level = 0;
    for (const Candidate& one : candidates_) {
      ahead += one.stands_for * (one.score > candidates_[given].score);
      level += one.stands_for * (one.score == candidates_[given].score);
    }
    return std::clamp((ahead + level - (all_.classes() + 1) / 2) / level, 0.0f, 1.0f);
  }

  void fill(int32_t given, const Weights& weights, Shortlist& out) {
    int32_t best[kOthers] = {given};
    int listed = 1;
    for (int32_t at = 0; at < int32_t(candidates_.size()); ++at) {
      const auto beats = [&](int slot) {
        return candidates_[at].score > candidates_[best[slot]].score;
      };
      if (at == given || (listed == kOthers && !beats(kOthers - 1))) continue;
      int slot = listed < kOthers ? listed++ : kOthers - 1;
      for (; slot > 1 && beats(slot - 1); --slot) best[slot] = best[slot - 1];
      best[slot] = at;
    }
    out.classes.fill(Shortlist::kNone);
    out.evidence = {};
    for (int slot = 0; slot < listed; ++slot) {
      Candidate& one = candidates_[best[slot]];
      out.classes[slot] = one.code;
      for (int s = 0; s < kSources; ++s) out.evidence[s][slot] = one.evidence[s];
      one.stands_for -= 1;
    }

    // The others get their summed odds and their mean evidence, so that the sum and its slope are
    // right at these weights.
    const float top = candidates_[best[listed - 1]].score;
    float sum = 0;
    std::array<float, kSources> mean{};
    for (const Candidate& one : candidates_) {
      if (one.stands_for <= 0) continue;
      const float odds = one.stands_for * std::exp(std::clamp(one.score - top, -40.0f, 40.0f));
      sum += odds;
      for (int s = 0; s < kSources; ++s) mean[s] += odds * one.evidence[s];
    }
    for (int s = 0; s < kSources && sum; ++s) out.evidence[s][kOthers] = mean[s] / sum;
    out.log_others = sum ? top + std::log(sum) - out.score(kOthers, weights) : -HUGE_VALF;
  }

  const Witnesses& all_;
  const std::vector<Vote>& votes_;
  const Centroids* centroids_;
  std::vector<int32_t> places_;  // of each class among the candidates, or -1
  std::vector<Candidate> candidates_;
};

void Witnesses::hear(const std::vector<Vote>& votes, const Weights& weights,
                     std::vector<Shortlist>& out) const {
  const int64_t n = votes.size(), panel = panel_.size();
  std::optional<Centroids> centroids;
  double variance = 1e-6;  // of a sample's cosines; any less would be rounding
  if (evidence_.embedding.values) {
    centroids.emplace(*this, votes);
    const int64_t count = std::min<int64_t>(n, 512);
    for (int64_t at = 0; at < count; ++at) {
      const int64_t i = at * n / count;
      double sum = 0, squares = 0;
      for (const int32_t c : panel_) {
        const double cosine = centroids->cosine(i, c, centroids->product(i, c));
        sum += cosine / panel, squares += cosine * cosine / panel;
      }
      variance += std::max(squares - sum * sum, 0.0) / count;
    }
  }
  std::vector<std::unique_ptr<Hearing>> hearings(algebra_.team.size());
  algebra_.team.each_piece(n, kPiece, [&](int64_t first, int64_t size, int worker) {
    auto& hearing = hearings[worker];
    if (!hearing) hearing.reset(new Hearing(*this, votes, centroids ? &*centroids : nullptr));
    const Dense products = centroids ? centroids->products(first, size, algebra_) : Dense(size, 0);
    for (int64_t i = 0; i < size; ++i) {
      hearing->draw_up(first + i, products[i], std::sqrt(variance), weights, out[first + i]);
    }
  });
}

}  // namespace pycrust::trust
