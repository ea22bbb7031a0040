// Neighbour lists as weighted votes, at a cost that does not grow with the class count.
#pragma once

#include <cstdint>

namespace pycrust::cpu {

constexpr int kSlots = 4;  // classes on a sample's ballot: its label and the three strongest rivals
constexpr int32_t kEmptySlot = -1;
constexpr int kMostVoters = 64;

// Views of the arrays that say who votes on each of n samples, and for which classes.
struct Ballots {
  int64_t n;
  int64_t count;          // voters for each sample, from 1 to kMostVoters
  const int64_t* voters;  // n x count, nearest first
  float* weights;         // n x count
  int32_t* classes;       // kSlots x n, the given label first
  int8_t* copies;         // n: the sample's duplicates that were denied a vote
};

// Given the labels, and the voters' distances in `weights`, fills in the rest.
void draw_up(const Ballots& ballots, int threads);

// A sample casts two votes, each for a class and with a strength.
struct Votes {
  int32_t classes[2];
  float strengths[2];
};

// shares ((kSlots + 1) x n) = what each slot gets, and then all the classes off the ballot.
void count_votes(const Ballots& ballots, const Votes* votes, float* shares, int threads);

}  // namespace pycrust::cpu
