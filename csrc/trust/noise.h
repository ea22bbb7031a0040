// How many labels are wrong, and in which way.
#pragma once

#include <vector>

#include "trust/evidence.h"

namespace pycrust::trust {

// P(given label | true class), as the sum of three kinds of error: blunders, which name any class;
// confusions, which name a class as often as the sample resembles it; and swaps of one particular
// class for another.
class NoiseModel {
 public:
  // `chances` are those of `lists`. Rows that were believed before tell nothing of the noise.
  NoiseModel(const std::vector<Shortlist>& lists, const std::vector<Chances>& chances,
             const Lists& members, const Evidence& evidence);

  // Measures the rates on the samples whose class is surest.
  void measure(const std::vector<Chances>& chances);
  // Counts the swaps again, from each sample's P(true class = slot).
  void recount(const std::vector<Chances>& posteriors);

  // P(sample i's label | true class = slot)
  Chances likelihoods(int64_t i, const Chances& chances) const;
  // The part of that which is due to a swap.
  float swap_rate(int64_t i, int slot) const { return swaps_[places_[i][slot]].rate; }

  double swapped() const { return swapped_; }  // the share of all labels
  double rate() const { return seen_; }        // among the surest samples
  // From 0, if errors strike easy and hard samples alike, to 1 if they follow what the sample
  // shows.
  double bias() const { return bias_; }
  // The sure samples whose label is wrong.
  const std::vector<int64_t>& exposed() const { return exposed_; }

 private:
  struct Swap {
    int32_t truth, label;
    float shown = 0;       // how many samples look like the one class and have the other label
    float count = 0;       // of the samples that it struck
    bool evident = false;  // by itself, whatever the other classes show
    float rate = 0;
  };

  std::vector<bool> class_anchors(const std::vector<Chances>& chances, Span tops);
  void find_swaps(const std::vector<Chances>& chances);
  void set_rates();

  const std::vector<Shortlist>& lists_;
  const bool curated_;
  const int64_t classes_;
  std::vector<int64_t> judged_, exposed_;
  int64_t other_labels_;                              // that a blunder can name
  std::vector<Swap> swaps_;                           // the first is none
  std::vector<std::array<uint32_t, kSlots>> places_;  // of each sample's slots in swaps_
  std::vector<double> sizes_;                         // of the true classes, as in the counts
  std::vector<float> kept_;                           // P(right label) in each class
  double rate_ = 0, seen_ = 0, blunders_ = 1, confusions_ = 0, swapped_ = 0;
  double structure_ = 0;  // how sure it is that not all errors are blunders
  double bias_ = 0;
};

// The slot of the likeliest class.
int likeliest(const Chances& chances);

}  // namespace pycrust::trust
