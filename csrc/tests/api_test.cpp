// The one-call interfaces, on cases that can be solved by hand.
#include <cmath>
#include <cstdio>
#include <cstring>

#include "pycrust/pycrust.h"
#include "pycrust/select.h"

namespace {

int failures = 0;
#define CHECK(condition) \
  if (!(condition)) ++failures, std::printf("line %d: %s\n", __LINE__, #condition)

using Ints = std::vector<int64_t>;
const float kLine[] = {0, 1, 2, 10, 11};
const pycrust::Matrix kRows{kLine, pycrust::Dtype::float32, 5, 1, 1};

void methods() {
  const auto medoids = pycrust::select(kRows, 2);
  CHECK((medoids.indices == Ints{2, 3} && medoids.weights == Ints{3, 2}));
  CHECK(std::abs(medoids.cost - 0.8) < 1e-6);

  pycrust::Options options;
  options.method = pycrust::Method::central;
  const auto central = pycrust::select(kRows, 2, options);
  CHECK((central.indices == Ints{2, 1} && central.weights == Ints{3, 2}));
  CHECK(std::abs(central.cost - 3.6) < 1e-6);
  CHECK(pycrust::select(kRows, 0).indices.empty());
}

void classes() {
  const int64_t labels[] = {70, 70, 70, -3, -3};
  for (const int method : {PYCRUST_MEDOIDS, PYCRUST_CENTRAL}) {
    pycrust_options options{};
    options.labels = labels, options.method = method;
    Ints indices(2), weights(2);
    double cost;
    CHECK(!pycrust_select(kLine, 5, 1, 2, &options, indices.data(), weights.data(), &cost));
    CHECK((indices == Ints{3, 1} && weights == Ints{2, 3} && std::abs(cost - 0.6) < 1e-6));
    // The smaller class gets no pick, and stays uncovered.
    CHECK(!pycrust_select(kLine, 5, 1, 1, &options, indices.data(), weights.data(), &cost));
    CHECK(indices[0] == 1 && weights[0] == 3 && std::abs(cost - 2.0 / 3) < 1e-6);
  }
}

void refusals() {
  const auto refuses = [](const float* rows, int64_t n, int64_t k, pycrust_options options,
                          pycrust_status status, const char* words) {
    Ints indices(k, -1);
    return pycrust_select(rows, n, 1, k, &options, indices.data(), nullptr, nullptr) == status &&
           std::strstr(pycrust_error(), words) && indices[0] == -1;
  };
  const float broken[] = {1, 2, NAN};
  CHECK(refuses(broken, 3, 1, {}, PYCRUST_BAD_ARGUMENT, "row 2"));
  CHECK(refuses(kLine, 5, 6, {}, PYCRUST_BAD_ARGUMENT, "k is 6"));
  CHECK(refuses(nullptr, 5, 1, {}, PYCRUST_BAD_ARGUMENT, "data"));
  pycrust_options odd{}, small{}, impatient{};
  odd.metric = 9, small.memory_limit = 300, impatient.poll = [](void*) { return 1; };
  CHECK(refuses(kLine, 5, 1, odd, PYCRUST_BAD_ARGUMENT, "metric"));
  CHECK(refuses(kLine, 5, 1, small, PYCRUST_NO_MEMORY, "needs"));
  const int64_t partly_labelled[] = {0, 1, 2, -1, -1}, signs[] = {-1, 0, 1, 1, 1};
  pycrust_options labelled{}, precomputed{};
  labelled.labels = partly_labelled, precomputed.metric = PYCRUST_PRECOMPUTED;
  CHECK(refuses(kLine, 5, 1, labelled, PYCRUST_BAD_ARGUMENT, "-1"));
  int64_t pick = -1;
  labelled.labels = signs;
  CHECK(!pycrust_select(kLine, 5, 1, 1, &labelled, &pick, nullptr, nullptr) && pick == 3);
  const float alike[] = {1, .8, -.2, .8, 1, .4, -.2, .4, 1};
  CHECK(pycrust_select(alike, 3, 3, 1, &precomputed, &pick, nullptr, nullptr) ==
        PYCRUST_BAD_ARGUMENT);
  CHECK(std::strstr(pycrust_error(), "similarities"));
  const float apart[] = {0, .2, 1.2, .2, 0, .6, 1.2, .6, 0};
  CHECK(!pycrust_select(apart, 3, 3, 1, &precomputed, &pick, nullptr, nullptr) && pick == 1);
  const std::vector<float> many(1'000'000);
  CHECK(refuses(many.data(), many.size(), 1, impatient, PYCRUST_CANCELLED, "cancelled"));
}

}  // namespace

int main() {
  methods();
  classes();
  refusals();
  return failures != 0;
}
