// The operations that a device provides. Everything else in pycrust is written once, over these.
//
// Only Matrix::data, and outputs said to, live on the device; all other arrays are on the host.
// Results never depend on the thread count or on `memory`. Errors are exceptions.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "pycrust/space.h"

namespace pycrust {

struct Limits {
  int64_t memory = int64_t{2} << 30;  // bytes of scratch space
  // Called on the calling thread about 20 times a second, with the number of picks made (cover)
  // or of rows finished (the others). It cancels the call by throwing.
  std::function<void(int64_t done)> poll;
};

// Thrown, before the work starts, by a call that cannot run within Limits::memory.
struct MemoryShortage : std::runtime_error {
  explicit MemoryShortage(int64_t bytes)
      : std::runtime_error("needs " + std::to_string(bytes) + " bytes"), needed(bytes) {}
  int64_t needed;
};

struct Extent {
  double low = 0;        // the smallest value, or 0 if that is less
  double high = 0;       // the largest value, or 0 if that is more
  int64_t bad_row = -1;  // the first row that holds a NaN or an infinity
};

// Greedy k-medoids for several independent groups, each a run of blocks. Groups share no points.
// A point is a candidate in at most one block, and then also one of that block's samples.
struct Cover {
  Blocks blocks;
  int64_t groups = 0;
  const int64_t* first_block = nullptr;  // groups + 1
  const int64_t* budgets = nullptr;      // groups; none exceeds its group's candidates
  const float* weights = nullptr;        // n, or null for ones
  // In and out, n: each sample's distance to its nearest pick. It starts finite, or, in a group
  // of one block, may start infinite throughout: the first pick then has the smallest sum.
  float* distances = nullptr;
  int64_t* owners = nullptr;  // in and out, n: becomes the pick wherever the distance falls
  int64_t* picks = nullptr;   // out, the sum of the budgets: by group, in pick order
};

// For each candidate, in the order of Blocks::candidates.items, some samples and their distances.
struct Pairs {
  std::vector<int64_t> offsets;
  std::vector<int32_t> samples;
  std::vector<float> distances;
};

class Engine {
 public:
  virtual ~Engine() = default;

  virtual Extent inspect(const Matrix& matrix, const Limits& limits) = 0;

  // out (rows x cols, on the device) = softmax(logits) - onehot(labels). The label's own entry
  // is minus the sum of the others, which stays accurate when the model is sure.
  virtual void residuals(const Matrix& logits, const int64_t* labels, float* out,
                         const Limits& limits) = 0;

  // Each pick is the candidate with the largest sum, over its block's samples, of
  // weight * max(0, current distance - distance to it); ties go to the lowest point number.
  virtual void cover(const Space& space, const Cover& problem, const Limits& limits) = 0;

  // out (one value a candidate) = the weighted sum of its distances to its block's samples.
  // Values are good to about 1e-6 (1e-4 among near copies), and exact wherever that decides the
  // order of the ranks[b] smallest in block b. Beyond those, unless ranks[b] is 0, they may be mere
  // lower bounds. `weights` has n values, or is null.
  virtual void sums(const Space& space, const Blocks& blocks, const float* weights,
                    const int64_t* ranks, double* out, const Limits& limits) = 0;

  // For each entry of blocks.samples.items, the `count` nearest of its block's candidates, as
  // point numbers, nearest first; ties go to the one listed first. With `skip_self`, a point is
  // not its own neighbour. Missing neighbours are -1 at an infinite distance.
  virtual void nearest(const Space& space, const Blocks& blocks, int64_t count, bool skip_self,
                       int64_t* points, float* distances, const Limits& limits) = 0;

  // The pairs nearer than their sample's radius (n values), samples in the order listed, with
  // distances good to float rounding of the Gram form. Throws MemoryShortage if they do not fit.
  virtual Pairs within(const Space& space, const Blocks& blocks, const float* radii,
                       const Limits& limits) = 0;
};

// `threads` counts the caller's. Threads live for one call, so an engine survives a fork, and
// several threads may use it at once. `isa` is one of instruction_sets(), or empty for the best.
std::unique_ptr<Engine> cpu_engine(int threads, const std::string& isa = "");

// The instruction sets that this build can run on this machine, best first.
std::vector<std::string> instruction_sets();

}  // namespace pycrust
