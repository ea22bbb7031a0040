// FasterPAM's eager swaps (Schubert and Rousseeuw 2021), on the pairs that can matter.
#include <algorithm>
#include <cmath>

#include "cpu/team.h"
#include "pycrust/host.h"

namespace pycrust {
namespace {

// The cost of removing each pick, with the cheapest always at hand.
class RemovalCosts {
 public:
  explicit RemovalCosts(int32_t k) : k_(k), costs_(k), winners_(2 * k), changed_(k) {
    for (int32_t place = 0; place < k; ++place) winners_[k + place] = place;
    for (int32_t node = k - 1; node > 0; --node) play(node);
  }

  double operator[](int32_t place) const { return costs_[place]; }

  void add(int32_t place, double change) {
    costs_[place] += change;
    if (!changed_[place]) pending_.push_back(place);
    changed_[place] = true;
  }

  int32_t cheapest() {
    for (const int32_t place : pending_) {
      for (int32_t node = (k_ + place) / 2; node > 0; node /= 2) play(node);
      changed_[place] = false;
    }
    pending_.clear();
    return winners_[1];
  }

 private:
  void play(int32_t node) {
    const int32_t left = winners_[2 * node], right = winners_[2 * node + 1];
    winners_[node] = costs_[right] < costs_[left] ? right : left;
  }

  int32_t k_;
  std::vector<double> costs_;
  std::vector<int32_t> winners_, pending_;
  std::vector<bool> changed_;
};

constexpr int32_t kNobody = -1;

struct Sample {
  float first, second;  // the distances to its two nearest picks, or its radius
  float weight;
  int32_t place;  // of the nearest
};

struct Reach {
  float distance;
  int32_t place;
};

// What is known of the points of all groups.
struct State {
  const Pairs& pairs;
  const float* radii;
  std::vector<Sample> samples;
  std::vector<std::vector<Reach>> in_reach;
  std::vector<char> picked;
};

class Swapper {
 public:
  Swapper(State& state, int64_t* picks, int32_t k)
      : state_(state),
        pairs_(state.pairs),
        samples_(state.samples.data()),
        picks_(picks),
        removal_(k),
        changes_(k + 1) {
    for (int32_t place = 0; place < k; ++place) set(place, true);
    // Smaller gains are within the rounding of the distances.
    for (int32_t place = 0; place < k; ++place) {
      for (int64_t at = pairs_.offsets[picks[place]]; at < pairs_.offsets[picks[place] + 1]; ++at) {
        const Sample& sample = samples_[pairs_.samples[at]];
        if (sample.place == place) least_gain_ += 1e-6 * sample.weight * sample.first / k;
      }
    }
  }

  // Swaps the candidate for the pick that it best replaces, if that lowers the cost.
  bool try_swap(int64_t candidate) {
    if (state_.picked[candidate]) return false;
    const int64_t first = pairs_.offsets[candidate], last = pairs_.offsets[candidate + 1];
    if (touched_.size() < static_cast<size_t>(last - first)) touched_.resize(last - first);
    const int32_t* ids = pairs_.samples.data() + first;
    const float* distances = pairs_.distances.data() + first;

    // Most samples have two picks nearer than the candidate, and no swap for it concerns them.
    int32_t* concerned = touched_.data();  // each entry is read before `touched` reaches it
    int64_t count = 0, touched = 0;
    for (int64_t i = 0; i < last - first; ++i) {
      concerned[count] = i;
      count += distances[i] < samples_[ids[i]].second;
    }
    double shared = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Sample sample = samples_[ids[concerned[i]]];
      const float d = distances[concerned[i]], farther = std::max(d, sample.first);
      double& change = changes_[sample.place + 1];
      touched_[touched] = sample.place;
      touched += change == 0;
      shared += sample.weight * (d - farther);
      change += sample.weight * (farther - sample.second);
    }
    int32_t best = removal_.cheapest();
    double least = removal_[best];
    for (int64_t i = 0; i < touched; ++i) {
      const int32_t place = touched_[i];
      if (place != kNobody && removal_[place] + changes_[place + 1] < least) {
        least = removal_[place] + changes_[place + 1];
        best = place;
      }
      changes_[place + 1] = 0;
    }
    if (least + shared >= -least_gain_) return false;
    set(best, false);
    picks_[best] = candidate;
    set(best, true);
    return true;
  }

 private:
  // Adds or removes the pick at `place`.
  void set(int32_t place, bool present) {
    const int64_t candidate = picks_[place];
    state_.picked[candidate] = present;
    for (int64_t at = pairs_.offsets[candidate]; at < pairs_.offsets[candidate + 1]; ++at) {
      std::vector<Reach>& reach = state_.in_reach[pairs_.samples[at]];
      if (present) {
        reach.reserve(8);
        reach.push_back({pairs_.distances[at], place});
      } else {
        reach.erase(std::find_if(reach.begin(), reach.end(),
                                 [&](const Reach& r) { return r.place == place; }));
      }
      rank(pairs_.samples[at]);
    }
  }

  void rank(int32_t i) {
    Sample& sample = samples_[i];
    const auto book = [&](double sign) {
      if (sample.place == kNobody) return;
      removal_.add(sample.place, sign * sample.weight * (sample.second - sample.first));
    };
    book(-1);
    sample = {state_.radii[i], state_.radii[i], sample.weight, kNobody};
    for (const Reach& pick : state_.in_reach[i]) {
      sample.second = std::min(sample.second, std::max(sample.first, pick.distance));
      if (pick.distance < sample.first)
        sample = {pick.distance, sample.second, sample.weight, pick.place};
    }
    book(1);
  }

  State& state_;
  const Pairs& pairs_;
  Sample* const samples_;
  int64_t* const picks_;
  RemovalCosts removal_;
  std::vector<double> changes_;  // for nobody, then for each pick
  std::vector<int32_t> touched_;
  double least_gain_ = 0;
};

}  // namespace

std::vector<int64_t> swap_picks(const Pairs& pairs, int64_t n, const float* radii,
                                const float* weights, const int64_t* first_candidate,
                                const Lists& picks, int threads, const Limits& limits) {
  constexpr int64_t kMostPasses = 12;
  State state{pairs, radii, std::vector<Sample>(n), std::vector<std::vector<Reach>>(n),
              std::vector<char>(pairs.offsets.size())};
  for (int64_t i = 0; i < n; ++i) {
    state.samples[i] = {radii[i], radii[i], weights ? weights[i] : 1, kNobody};
  }
  std::vector<int64_t> places(picks.items, picks.items + picks.total());
  cpu::Crew crew(threads, limits);
  cpu::Team(crew).each_row(
      picks.count, 10.0 * pairs.samples.size() / (picks.count + 1), [&](int64_t g) {
        if (!picks[g].size) return;
        Swapper swapper(state, &places[picks.offsets[g]], picks[g].size);
        const int64_t first = first_candidate[g], count = first_candidate[g + 1] - first;
        for (int64_t step = 0, idle = 0; idle < count && step < kMostPasses * count; ++step) {
          idle = swapper.try_swap(first + step % count) ? 0 : idle + 1;
          if (step % 256 == 255) crew.tick(0);
        }
        crew.tick(count);
      });
  return places;
}

}  // namespace pycrust
