#include "cpu/ballots.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "cpu/team.h"

namespace pycrust::cpu {
namespace {

// The voice of a neighbour that does not count the sample among its own neighbours. Hubs, and the
// crowd around a small cluster, are such neighbours.
constexpr float kOneWay = 1.0f / 9;
// The weight of one blank vote, so that a sample with only faint voters gets a faint verdict.
constexpr float kBlank = 1;
constexpr int kMostCopies = 8;

template <class Visit>
void for_samples(Crew& crew, int64_t n, Visit visit) {
  constexpr int64_t kPiece = 2048;
  Team(crew).each_piece(n, kPiece, [&](int64_t first, int64_t size, int worker) {
    for (int64_t i = first; i < first + size; ++i) visit(i, worker);
  });
}

// What the others need to know of a voter, together, since each look-up is a cache miss.
struct Voter {
  float near, slope;
  int32_t label;
};

// 1 up to the distance `near`, then falling to 0.
float nearness(float apart, float near, float slope) {
  return std::min(std::max(1 - (apart - near) * slope, 0.f), 1.f);
}

// How many of a sample's first neighbours repeat it, label and all.
//
// Oversampling copies wrong labels too, so these are no witnesses. Duplicates whose labels differ,
// or that come by the dozen, as in discrete data, were labelled one by one: they count 0.
int count_copies(const Ballots& b, int64_t i) {
  const float* distances = b.weights + i * b.count;
  const float tolerance = 1e-5f * distances[b.count - 1];
  int copies = 0;
  for (; copies < b.count && distances[copies] < tolerance; ++copies) {
    if (copies == kMostCopies || b.classes[b.voters[i * b.count + copies]] != b.classes[i])
      return 0;
  }
  return copies;
}

// The classes with the most votes, the given one aside; ties go to the lowest. `totals` has a zero
// for each class, before and after.
void name_rivals(const Ballots& b, int64_t i, const int32_t* labels, float* totals) {
  for (int v = 0; v < b.count; ++v) totals[labels[v]] += b.weights[i * b.count + v];
  totals[b.classes[i]] = 0;
  uint64_t best[kSlots - 1] = {};  // a total's bits, which sort as it does, and then ~class
  for (int v = 0; v < b.count; ++v) {
    uint32_t bits;
    std::memcpy(&bits, totals + labels[v], sizeof bits);
    totals[labels[v]] = 0;
    uint64_t key = uint64_t{bits} << 32 | ~static_cast<uint32_t>(labels[v]);
    for (uint64_t& held : best) {
      const uint64_t larger = std::max(held, key);
      key ^= held ^ larger;
      held = larger;
    }
  }
  for (int slot = 1; slot < kSlots; ++slot) {
    b.classes[slot * b.n + i] =
        best[slot - 1] >> 32 ? ~static_cast<int32_t>(best[slot - 1]) : kEmptySlot;
  }
}

// Turns a sample's distances into weights, and notes its voters' labels.
void weigh(const Ballots& b, int64_t i, const Voter* voters, int32_t* labels) {
  const int count = b.count;
  float* weights = b.weights + i * count;
  float nears[kMostVoters], slopes[kMostVoters];
  for (int v = 0; v < count; ++v) {
    const Voter& voter = voters[b.voters[i * count + v]];
    nears[v] = voter.near, slopes[v] = voter.slope, labels[v] = voter.label;
  }
  const Voter own = voters[i];
  for (int v = 0; v < count; ++v) {
    const float voice = kOneWay + (1 - kOneWay) * nearness(weights[v], nears[v], slopes[v]);
    weights[v] = std::sqrt(nearness(weights[v], own.near, own.slope)) * voice;
  }
  std::fill_n(weights, b.copies[i], 0);
  const float total = std::accumulate(weights, weights + count, kBlank);
  for (int v = 0; v < count; ++v) weights[v] /= total;
}

}  // namespace

// A voter's weight falls from the second neighbour to the last (Dudani 1976, "The distance-weighted
// k-nearest-neighbor rule"), so it depends on neither the scale nor the density of the data.
// Starting at the second keeps one near copy from outvoting everybody else.
void draw_up(const Ballots& b, int threads) {
  const int64_t classes = int64_t{1} + *std::max_element(b.classes, b.classes + b.n);
  const Limits limits;
  // Each thread has a total for each class, which should take no more room than the weights do.
  Crew crew(std::min<int64_t>(threads, 1 + b.n * b.count / classes), limits);
  float largest = std::numeric_limits<float>::min();
  for (int64_t i = 1; i <= b.n; ++i) largest = std::max(largest, b.weights[i * b.count - 1]);

  std::vector<Voter> voters(b.n);
  for_samples(crew, b.n, [&](int64_t i, int) {
    float* distances = b.weights + i * b.count;
    for (int v = 0; v < b.count; ++v) distances[v] /= largest;
    b.copies[i] = count_copies(b, i);
    const float near = distances[std::min<int64_t>(b.copies[i] + 1, b.count - 1)];
    const float far = distances[b.count - 1];
    voters[i] = {near, 1 / std::max(far - near, 1e-4f * far + 1e-20f), b.classes[i]};
  });

  constexpr int64_t kCacheLine = 16;
  const int64_t stride = classes + kCacheLine;
  std::vector<float> totals(crew.size() * stride);
  for_samples(crew, b.n, [&](int64_t i, int worker) {
    int32_t labels[kMostVoters];
    weigh(b, i, voters.data(), labels);
    name_rivals(b, i, labels, &totals[worker * stride]);
  });
}

void count_votes(const Ballots& b, const Votes* votes, float* shares, int threads) {
  using Classes = int32_t __attribute__((vector_size(4 * kSlots)));
  using Shares = float __attribute__((vector_size(4 * kSlots)));
  const Limits limits;
  Crew crew(threads, limits);
  for_samples(crew, b.n, [&](int64_t i, int) {
    Classes listed;
    for (int slot = 0; slot < kSlots; ++slot) listed[slot] = b.classes[slot * b.n + i];
    Shares got = {};
    float rest = 0;
    for (int64_t at = i * b.count; at < (i + 1) * b.count; ++at) {
      const Votes& cast = votes[b.voters[at]];
      const float first = b.weights[at] * cast.strengths[0];
      const float second = b.weights[at] * cast.strengths[1];
      got += (listed == cast.classes[0] ? first : 0.f) + (listed == cast.classes[1] ? second : 0.f);
      rest += first + second;
    }
    for (int slot = 0; slot < kSlots; ++slot) rest -= shares[slot * b.n + i] = got[slot];
    shares[kSlots * b.n + i] = std::max(rest, 0.f);
  });
}

}  // namespace pycrust::cpu
