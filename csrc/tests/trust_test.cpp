// The trust model from end to end, and its linear algebra against sums in double.
#include "pycrust/trust.h"

#include <cstdio>

#include "cpu/geometry.h"
#include "engine_checks.h"
#include "trust/dense.h"

namespace {

using namespace pycrust;
using namespace pycrust::checks;
using namespace pycrust::trust;

void check_algebra(const std::string& isa, int64_t rows, int64_t cols) {
  const Limits limits;
  cpu::Crew crew(3, limits);
  const Algebra algebra{cpu::kernels_of(isa), cpu::Team(crew)};
  std::mt19937 random(rows);
  Dense a(rows, cols), gram(cols, cols), white(rows, cols);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < cols; ++j) a[i][j] = std::normal_distribution<float>()(random);
  }
  algebra.add_outer(a, a, rows, gram);
  const Dense w = whitening(gram, 2);
  algebra.multiply(a[0], a.stride, rows, w, white);
  for (int64_t j = 0; j < cols; ++j) {
    for (int64_t k = 0; k < cols; ++k) {
      double plain = 0, whitened = 0;
      for (int64_t i = 0; i < rows; ++i) {
        plain += double{a[i][j]} * a[i][k], whitened += double{white[i][j]} * white[i][k];
      }
      for (int64_t i = 0; i < cols; ++i) whitened += 2.0 * w[i][j] * w[i][k];
      CHECK(near(gram[j][k], plain, rows) && near(whitened, j == k, 10));
    }
  }
}

// Clusters in turn, with every eleventh label moved to another class.
void check_model(int64_t n, int64_t d, int64_t classes) {
  std::mt19937 random(n);
  std::normal_distribution<float> normal;
  std::vector<float> centres(classes * d), rows(n * d), logits(n * classes);
  std::vector<int64_t> codes(n);
  for (float& value : centres) value = 2 * normal(random);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < d; ++j) rows[i * d + j] = centres[i % classes * d + j] + normal(random);
    codes[i] = (i + (i % 11 ? 0 : 1 + random() % (classes - 1))) % classes;
    logits[i * classes + i % classes] = 2;
  }
  Space space;
  space.n = n, space.features = {rows.data(), Dtype::float32, n, d, d, 1};
  const Span given{codes.data(), n};
  const std::unique_ptr<bool[]> believed(new bool[n]());

  const auto verdict_on = [&](int threads, bool everything) {
    const Host host{threads, "", {}};
    const int64_t width = embedding_width(n, d), k = 16;
    std::vector<float> embedded(n * (width + Embedding::kExtras)), distances(n * k);
    embed(space, given, embedded.data(), host);
    Evidence evidence;
    evidence.codes = given, evidence.embedding = {embedded.data(), width};
    Space searched;
    searched.n = n;
    searched.features = {embedded.data(), Dtype::float32, n, width, evidence.embedding.stride(), 1};
    OwnedLists all;
    all.add(0, n);
    std::vector<int64_t> neighbours(n * k);
    cpu_engine(threads)->nearest(searched, {all, all}, k, true, neighbours.data(), distances.data(),
                                 {});
    evidence.neighbours = {neighbours.data(), distances.data(), k};
    CHECK(find_copies(evidence.neighbours, evidence.embedding, given).speaker == all.items);
    if (everything) {
      evidence.logits = logits.data(), evidence.shaped = space, evidence.believed = believed.get();
    }
    return judge(evidence, host);
  };
  for (const bool everything : {false, true}) {
    const Verdict verdict = verdict_on(3, everything);
    CHECK(verdict.merit == 1 && verdict.trust == verdict_on(1, everything).trust);
    int64_t wrong = 0;
    for (int64_t i = 0; i < n; ++i) {
      wrong += (verdict.trust[i] > 0.5 ? codes[i] : verdict.rivals[i]) != i % classes;
    }
    CHECK(wrong <= n / 50);
  }
}

}  // namespace

int main() try {
  for (const std::string& isa : instruction_sets()) {
    for (const int64_t cols : {1, 16, 49, 130}) check_algebra(isa, 2 * cols + 131, cols);
  }
  check_model(700, 20, 5);
  check_model(400, 150, 3);    // more columns than the embedding has
  check_model(1800, 30, 150);  // more classes than every sample is compared with
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
