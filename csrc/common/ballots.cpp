// Turns neighbour lists into weighted votes.
//
// A voter's weight falls from the second neighbour to the last (Dudani 1976, "The distance-weighted
// k-nearest-neighbor rule"), so it depends on neither the scale nor the density of the data.
// Starting at the second keeps one near copy from outvoting everybody else.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "cpu/team.h"
#include "pycrust/vote.h"

namespace pycrust {
namespace {

// The voice of a neighbour that does not count the sample among its own neighbours. Hubs, and the
// crowd around a small cluster, are such neighbours.
constexpr float kOneWay = 1.0f / 9;
// The weight of one blank vote, so that a sample with only faint voters gets a faint verdict.
constexpr float kBlank = 1;
constexpr int64_t kMostCopies = 8;

using Ints = int32_t __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));

// Two values of four bytes as the lanes a, b, a, b.
template <class Lanes>
Lanes twice(const void* pair) {
  using Pairs = uint64_t __attribute__((vector_size(16)));
  uint64_t bits;
  std::memcpy(&bits, pair, sizeof bits);
  return (Lanes)Pairs{bits, bits};
}

// How many of a sample's first neighbours repeat it, label and all.
//
// Oversampling copies wrong labels too, so these are no witnesses. Duplicates whose labels differ,
// or that come by the dozen, as in discrete data, were labelled one by one: they count 0.
int8_t count_copies(Span neighbours, const float* distances, Span codes, int64_t code) {
  const float tolerance = 1e-5f * distances[neighbours.size - 1];
  int8_t copies = 0;
  for (; distances[copies] < tolerance; ++copies) {
    if (copies == kMostCopies || codes[neighbours[copies]] != code) return 0;
  }
  return copies;
}

// A sample as a voter. Its nearness is 1 up to the distance `near`, then falls to 0 with `slope`.
struct Reach {
  float near, slope;
  int32_t code;
};

float nearness(float apart, float near, float slope) {
  return std::max(0.0f, std::min(1.0f, 1 - (apart - near) * slope));
}

// The given class, then those with the most weight; ties go to the lowest. `tally` has a zero for
// each class, before and after.
Ballots::Classes shortlist(int32_t given, const int32_t* choices, const float* weights,
                           int64_t width, float* tally) {
  int32_t against[Ballots::kMostVoters];  // the voters for another class
  int64_t count = 0;
  for (int64_t v = 0; v < width; ++v) {
    against[count] = v;
    count += (choices[v] != given) & (weights[v] > 0);
  }
  for (int64_t i = 0; i < count; ++i) tally[choices[against[i]]] += weights[against[i]];

  // A total's bits and a class in one integer, which orders by the first and then the second.
  uint64_t best[Ballots::kSlots - 1] = {};
  for (int64_t i = 0; i < count; ++i) {
    const int32_t rival = choices[against[i]];
    uint32_t bits;  // 0 from a class's second voter on
    std::memcpy(&bits, &tally[rival], sizeof bits);
    tally[rival] = 0;
    uint64_t key = (uint64_t{bits} << 32 | ~uint32_t(rival)) * (bits > 0);
    for (uint64_t& held : best) {
      const uint64_t larger = std::max(held, key);
      key ^= held ^ larger;  // the smaller
      held = larger;
    }
  }
  Ballots::Classes listed{given};
  for (int slot = 1; slot < Ballots::kSlots; ++slot) listed[slot] = ~uint32_t(best[slot - 1]);
  static_assert(Ballots::kEmpty == ~0, "a slot that no rival has taken");
  return listed;
}

}  // namespace

Ballots::Ballots(const int64_t* neighbours, const float* distances, int64_t width, Span codes,
                 int threads, const Limits& limits)
    : threads(threads),
      class_count(*std::max_element(codes.begin(), codes.end()) + 1),
      classes(codes.size),
      copies(codes.size),
      width_(width),
      voters_(new Voter[codes.size * width]) {
  const int64_t n = codes.size;
  float unit = std::numeric_limits<float>::min();  // the longest distance; keeps slopes in range
  for (int64_t i = 1; i <= n; ++i) unit = std::max(unit, distances[i * width - 1]);
  cpu::Crew crew(n * width < 2e4 ? 1 : threads, limits);  // less than starting a thread
  const cpu::Team team(crew);

  std::vector<Reach> reach(n);
  team.each_row(n, 10, [&](int64_t i) {
    const float* own = distances + i * width;
    copies[i] = count_copies({neighbours + i * width, width}, own, codes, codes[i]);
    const float near = own[std::min<int64_t>(copies[i] + 1, width - 1)] / unit;
    const float far = own[width - 1] / unit;
    reach[i] = {near, 1 / std::max(far - near, 1e-4f * far + 1e-20f), int32_t(codes[i])};
  });

  const auto draw_up = [&](int64_t i, float* tally) {
    const int64_t first = i * width;
    float nears[kMostVoters], slopes[kMostVoters], weights[kMostVoters];
    int32_t choices[kMostVoters];
    for (int64_t v = 0; v < width; ++v) {
      const Reach& voter = reach[neighbours[first + v]];
      nears[v] = voter.near, slopes[v] = voter.slope, choices[v] = voter.code;
    }
    const Reach own = reach[i];
    for (int64_t v = 0; v < width; ++v) {
      const float apart = distances[first + v] / unit;
      const float voice = kOneWay + (1 - kOneWay) * nearness(apart, nears[v], slopes[v]);
      weights[v] = voice * std::sqrt(nearness(apart, own.near, own.slope));
    }
    std::fill_n(weights, copies[i], 0);
    const float share = 1 / std::accumulate(weights, weights + width, kBlank);
    for (int64_t v = 0; v < width; ++v) {
      voters_[first + v] = {int32_t(neighbours[first + v]), weights[v] * share};
    }
    classes[i] = shortlist(own.code, choices, weights, width, tally);
  };
  std::vector<std::vector<float>> tallies(team.size());
  team.each_piece(n, 128, [&](int64_t first, int64_t size, int worker) {
    tallies[worker].resize(class_count + 16);  // the spare keeps threads off each other's lines
    for (int64_t i = first; i < first + size; ++i) draw_up(i, tallies[worker].data());
  });
}

Ballots::Shares Ballots::shares_of(int64_t sample, const Vote* votes) const {
  // The lanes are a voter's two choices against one slot, and then against the next.
  const auto [a, b, c, d] = classes[sample];
  const Ints front{a, a, b, b}, back{c, c, d, d};
  Floats in_front{}, in_back{}, all{};
  for (int64_t at = sample * width_; at < (sample + 1) * width_; ++at) {
    const Vote& vote = votes[voters_[at].sample];
    const Ints choices = twice<Ints>(vote.choices);
    const Floats strengths = twice<Floats>(vote.strengths) * voters_[at].weight;
    in_front += choices == front ? strengths : 0;
    in_back += choices == back ? strengths : 0;
    all += strengths;
  }
  const float listed[] = {in_front[0] + in_front[1], in_front[2] + in_front[3],
                          in_back[0] + in_back[1], in_back[2] + in_back[3]};
  const float rest = all[0] + all[1] - listed[0] - listed[1] - listed[2] - listed[3];
  return {listed[0], listed[1], listed[2], listed[3], std::max(rest, 0.0f)};
}

void Ballots::count(const Vote* votes, Shares* shares, const Limits& limits) const {
  cpu::Crew crew(threads, limits);
  cpu::Team(crew).each_row(classes.size(), 5 + width_,
                           [&](int64_t i) { shares[i] = shares_of(i, votes); });
}

}  // namespace pycrust
