// What speaks for each class of each sample, leaving its own label out.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "pycrust/host.h"
#include "pycrust/trust.h"
#include "trust/dense.h"

namespace pycrust::trust {

// The kinds of evidence. Each is 0 for a class that it knows nothing about.
enum Source { kVote, kLinear, kModel, kSources };
using Weights = std::array<double, kSources>;

// A sample's given class comes first, then its strongest rivals, and last all others as one.
constexpr int kSlots = 8, kOthers = kSlots - 1;
using Chances = std::array<float, kSlots>;

struct Shortlist {
  static constexpr int32_t kNone = -1;
  std::array<int32_t, kSlots> classes;  // kNone in the last slot, and in those left empty
  std::array<Chances, kSources> evidence;
  float log_others;  // of how many classes the last slot counts as, given its evidence
  float remote;      // the chance that the given class ranks in the lower half

  double score(int slot, const Weights& weights) const;
  // The softmax of the weighed evidence.
  Chances chances(const Weights& weights) const;
};

// A sample as a witness: it splits its voice between its label and one correction.
struct Vote {
  int32_t classes[2];
  float strengths[2];
};

class Witnesses {
 public:
  Witnesses(const Evidence& evidence, const Algebra& algebra);

  int64_t classes() const { return members_.offsets.size() - 1; }
  Lists members() const { return {classes(), members_.offsets.data(), members_.items.data()}; }
  // Draws up every sample's shortlist, by `weights`, from these votes.
  void hear(const std::vector<Vote>& votes, const Weights& weights,
            std::vector<Shortlist>& out) const;

 private:
  struct Voter {
    int32_t sample;
    float weight;
  };
  class Centroids;
  class Hearing;

  const Evidence& evidence_;
  Algebra algebra_;
  Inverted members_;
  std::unique_ptr<Voter[]> voters_;
  // The classes that every sample is compared with: all, or an even draw if there are many.
  std::vector<int32_t> panel_;
};

}  // namespace pycrust::trust
