// Device-neutral steps, which work on index lists on the host.
#pragma once

#include <algorithm>
#include <cmath>

#include "pycrust/engine.h"

namespace pycrust {

// The power of two that brings `magnitude` into [0.5, 1): a Space's gain.
inline double gain(double magnitude) {
  int exponent;
  std::frexp(magnitude, &exponent);
  return std::ldexp(1.0, std::min(-exponent, 200));
}

// Whole shares of k in proportion to `sizes`, by largest remainder; those with none come first.
std::vector<int64_t> apportion(int64_t k, Span sizes);

struct Inverted {
  std::vector<int64_t> offsets, items;
};

// `keys` holds `width` keys below `count` for each row. List b of the result has the rows that
// hold key b, ascending. Negative keys are left out.
Inverted invert(Span keys, int64_t count, int64_t width);

// The counts[b] items of each list with the smallest `values` (one an item), in that order; ties go
// to the one listed first.
Inverted smallest(const Lists& lists, const double* values, const int64_t* counts, int threads,
                  const Limits& limits);

struct Weighing {
  std::vector<double> weights;  // of the points that each pick stands for
  double cost = 0;              // the mean distance of the covered points, free of the gain
};

// From each point's owner (-1 for none) and distance, as in Cover. `weights` may be null.
Weighing weigh(const Space& space, Span picks, const int64_t* owners, const float* distances,
               const double* weights);

// Clusters, each with a centre and a delegate of `width` values, to be pooled into homes.
template <class T>
struct Pooling {
  int64_t width;
  const T *centres, *delegates;
  const double* shares;  // of each cluster in its home's weight
  const int64_t* ids;    // the lowest wins a tie between delegates
  Lists members;         // the clusters of each home; at least one
  // Out, for each home: its centre, the mean squared distance of its clusters' centres from that,
  // and the cluster whose delegate is nearest to it.
  T* pooled;
  double* moved;
  int64_t* speakers;
};

// For float and double.
template <class T>
void pool(const Pooling<T>& job, int threads, const Limits& limits);

// Swaps picks for other candidates while that lowers the weighted sum, over the n samples, of the
// distance to the nearest pick. A pair that is not listed counts as the sample's radius, which is
// finite. Group g has the candidates of `pairs` from first_candidate[g] to first_candidate[g + 1],
// and picks[g] are distinct places among those. Groups share no samples. `weights` may be null.
// Returns the new places.
std::vector<int64_t> swap_picks(const Pairs& pairs, int64_t n, const float* radii,
                                const float* weights, const int64_t* first_candidate,
                                const Lists& picks, int threads, const Limits& limits);

}  // namespace pycrust
