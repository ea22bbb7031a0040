// Which labels to believe. Runs on the host; results never depend on the thread count.
//
// `embed` the rows, search for each one's neighbours there, leave out the copies that `find_copies`
// names, and `judge`. Classes are codes from 0, each of which some row has.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pycrust/engine.h"

namespace pycrust::trust {

struct Host {
  int threads = 1;
  std::string isa;  // as for cpu_engine
  Limits limits;    // of which only `poll` is used
};

// Rows in a space where distance follows class. Each has `width` coordinates to search by, and
// then kExtras values that restore what its scaling and projection took away.
struct Embedding {
  static constexpr int64_t kExtras = 2;
  const float* values = nullptr;
  int64_t width = 0;

  int64_t stride() const { return width + kExtras; }
  const float* operator[](int64_t i) const { return values + i * stride(); }
  // Makes the coordinates a unit vector. Divided by it, they are those before the scaling.
  float lift(int64_t i) const { return (*this)[i][width]; }
  // How far the row was from the subspace, in the same units.
  float residual(int64_t i) const { return (*this)[i][width + 1]; }
};

int64_t embedding_width(int64_t rows, int64_t cols);
// The scratch space of `embed`, beside one more embedded row for each class.
int64_t embedding_scratch(int64_t rows, int64_t cols, int threads);
// `space` holds plain coordinates on the host. The result does not depend on the columns' units.
void embed(const Space& space, Span codes, float* out, const Host& host);

// For each row, `width` others and their distances, nearest first. An entry of -1 is passed over.
struct Neighbours {
  const int64_t* rows = nullptr;
  const float* distances = nullptr;
  int64_t width = 0;
};

struct Copies {
  std::vector<int64_t> group;    // the first of each row's near copies, itself included
  std::vector<int64_t> speaker;  // that row if they are to speak with one voice, else itself
};

// No entry of `neighbours` is -1. They were found in `embedding`, unless that is absent.
Copies find_copies(const Neighbours& neighbours, const Embedding& embedding, Span codes);

struct Evidence {
  Span codes;
  Neighbours neighbours;
  Embedding embedding;  // may be absent
  // A model's n x classes logits, or null. Unless `held_out`, it may have trained on the labels.
  const float* logits = nullptr;
  bool held_out = false;
  std::optional<Space> shaped;  // the rows, if they are the features of such a model
  // Null if every class has a name. Otherwise more classes may be yet to come, and this marks the
  // rows whose labels were believed before.
  const bool* believed = nullptr;
  bool curated = false;  // the rows were chosen with their labels in view
};

struct Verdict {
  std::vector<double> trust;        // P(the label is right)
  std::vector<int64_t> rivals;      // the likeliest other class
  std::vector<double> rival_trust;  // P(that is the true one)
  std::vector<int64_t> outliers;    // the rows that belong to no class
  // Cohen's kappa between the labels and the classes that the evidence alone would give.
  double agreement = 0;
  // From 0, if chance can explain that agreement, to 1 if it clearly cannot.
  double merit = 0;
  // The share of the `shaped` rows whose label is fitted, although they look like another class.
  double memorised = 0;
};

// There are at least two classes. Time is linear in the rows, and bounded in the classes.
Verdict judge(const Evidence& evidence, const Host& host);

}  // namespace pycrust::trust
