// Turns neighbour lists into weighted votes.
//
// A voter's weight falls from the second neighbour to the last (Dudani 1976, "The distance-weighted
// k-nearest-neighbor rule"), so it depends on neither the scale nor the density of the data.
// Starting at the second keeps one near copy from outvoting everybody else.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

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
static_assert(sizeof(Ints) == sizeof(Ballots::Classes));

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

Floats nearness(Floats apart, Floats near, Floats slope) {
  const Floats line = 1 - (apart - near) * slope, capped = line < 1 ? line : 1;
  return capped > 0 ? capped : 0;
}

// One sample's voters, in whole vectors; the unused places have no weight.
struct Panel {
  static constexpr int kVectors = Ballots::kMostVoters / 4;
  Ints choices[kVectors];
  Floats weights[kVectors];

  // The given class, then those with the most votes; ties go to the lowest.
  Ballots::Classes ballot(int32_t given, int64_t width) const {
    // A total's bits and a class in one integer, which orders by the first and then the second.
    uint64_t keys[Ballots::kMostVoters];
    int64_t places[Ballots::kMostVoters], others = 0;
    for (int64_t v = 0; v < width; ++v) {
      places[others] = v;
      others += (choices[v / 4][v % 4] != given) & (weights[v / 4][v % 4] > 0);
    }
    for (int64_t i = 0; i < others; ++i) {
      const int32_t choice = choices[places[i] / 4][places[i] % 4];
      Floats sum{};
      for (int64_t v = 0; 4 * v < width; ++v) sum += choices[v] == choice ? weights[v] : 0;
      const Ints bits = (Ints)(sum + sum[1] + sum[2] + sum[3]);
      keys[i] = uint64_t(bits[0]) << 32 | ~uint32_t(choice);
    }
    Ballots::Classes listed{given};
    uint64_t bar = ~uint64_t{};
    for (int slot = 1; slot < Ballots::kSlots; ++slot) {
      uint64_t best = 0;
      for (int64_t i = 0; i < others; ++i) best = std::max(best, keys[i] * (keys[i] < bar));
      listed[slot] = ~uint32_t(bar = best);  // kEmpty once none is left
    }
    return listed;
  }
};

}  // namespace

Ballots::Ballots(const int64_t* neighbours, const float* distances, int64_t width, Span codes,
                 int threads, const Limits& limits)
    : threads(threads),
      classes(codes.size),
      copies(codes.size),
      width_(width),
      voters_(new Voter[codes.size * width]) {
  const int64_t n = codes.size;
  float top = std::numeric_limits<float>::min();
  for (int64_t i = 1; i <= n; ++i) top = std::max(top, distances[i * width - 1]);
  std::vector<Reach> reach(n);
  cpu::Crew crew(threads, limits);
  const cpu::Team team(crew);
  team.each_row(n, 10, [&](int64_t i) {
    const float* own = distances + i * width;
    copies[i] = count_copies({neighbours + i * width, width}, own, codes, codes[i]);
    const float near = own[std::min<int64_t>(copies[i] + 1, width - 1)] / top;
    const float far = own[width - 1] / top;
    reach[i] = {near, 1 / std::max(far - near, 1e-4f * far + 1e-20f), int32_t(codes[i])};
  });
  team.each_row(n, 8 * width, [&](int64_t i) {
    Panel panel;
    float total = 0;
    for (int64_t first = 0; first < width; first += 4) {
      Floats apart{}, near{}, slope{}, heard{};
      Ints choices{};
      for (int lane = 0; lane < 4; ++lane) {
        const int64_t v = first + lane, at = i * width + std::min(v, width - 1);
        const Reach& voter = reach[neighbours[at]];
        apart[lane] = distances[at], near[lane] = voter.near, slope[lane] = voter.slope;
        choices[lane] = voter.code, heard[lane] = v >= copies[i] && v < width;
      }
      apart /= top;
      Floats weight = nearness(apart, Floats{} + reach[i].near, Floats{} + reach[i].slope);
      for (int lane = 0; lane < 4; ++lane) weight[lane] = std::sqrt(weight[lane]);
      weight *= (kOneWay + (1 - kOneWay) * nearness(apart, near, slope)) * heard;
      total += (weight[0] + weight[1]) + (weight[2] + weight[3]);
      panel.choices[first / 4] = choices, panel.weights[first / 4] = weight;
    }
    const float share = 1 / (total + kBlank);
    for (int64_t v = 0, at = i * width; v < width; ++v, ++at) {
      voters_[at] = {int32_t(neighbours[at]), panel.weights[v / 4][v % 4] * share};
    }
    classes[i] = panel.ballot(reach[i].code, width);
  });
}

void Ballots::count(const Vote* votes, Shares* shares, const Limits& limits) const {
  cpu::Crew crew(threads, limits);
  cpu::Team(crew).each_row(classes.size(), 10 + width_, [&](int64_t i) {
    Ints listed;
    std::memcpy(&listed, classes[i].data(), sizeof listed);
    Floats first{}, second{};
    float total = 0;
    for (int64_t at = i * width_; at < (i + 1) * width_; ++at) {
      const Vote& vote = votes[voters_[at].sample];
      const float a = vote.strengths[0] * voters_[at].weight;
      const float b = vote.strengths[1] * voters_[at].weight;
      first += listed == vote.choices[0] ? a : 0.0f;
      second += listed == vote.choices[1] ? b : 0.0f;
      total += a + b;
    }
    for (int slot = 0; slot < kSlots; ++slot) total -= shares[i][slot] = first[slot] + second[slot];
    shares[i][kSlots] = std::max(total, 0.0f);
  });
}

}  // namespace pycrust
