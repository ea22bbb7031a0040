// The neighbour vote on labels, on the host, at a cost that does not grow with the class count.
// Results never depend on the thread count.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "pycrust/engine.h"

namespace pycrust {

// Who votes on each of n samples, and for which classes.
class Ballots {
 public:
  static constexpr int kSlots = 4;  // the given label, and its three strongest rivals
  static constexpr int kMostVoters = 64;
  static constexpr int32_t kEmpty = -1;
  using Classes = std::array<int32_t, kSlots>;
  using Shares = std::array<float, kSlots + 1>;  // the last is for all classes off the ballot

  // A sample splits its vote between two classes.
  struct Vote {
    int32_t choices[2];
    float strengths[2];
  };

  // `neighbours` and `distances` have `width` values for each of the `codes`, nearest first. The
  // codes number the given classes from 0.
  Ballots(const int64_t* neighbours, const float* distances, int64_t width, Span codes, int threads,
          const Limits& limits);

  // The shares of the vote on one sample, from every sample's vote. They sum to less than 1.
  Shares shares_of(int64_t sample, const Vote* votes) const;
  // The same for all samples.
  void count(const Vote* votes, Shares* shares, const Limits& limits) const;

  int threads;
  int64_t class_count;
  std::vector<Classes> classes;
  std::vector<int8_t> copies;  // each sample's duplicates that were denied a vote

 private:
  struct Voter {
    int32_t sample;
    float weight;
  };
  int64_t width_;
  std::unique_ptr<Voter[]> voters_;
};

// Fits a model of the label noise to the votes. For each sample, writes P(its label is right) and
// the likeliest other class (its own, if none). There are at least two classes. Returns the
// vote's merit: from 0, if neighbours share labels no more than chance allows, to 1 if clearly
// more.
double deliberate(const Ballots& ballots, double* trust, int64_t* rivals, const Limits& limits);

}  // namespace pycrust
