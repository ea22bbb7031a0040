#include <algorithm>

#include "pycrust/trust.h"
#include "python/arrays.h"

using namespace pycrust;
using namespace pycrust::python;
using namespace pycrust::trust;

namespace {

// Also gives the number of classes.
std::pair<Span, int64_t> class_codes(const Integers& codes) {
  require(codes.size() > 1, "there are too few rows");
  require_below(codes, codes.size(), "a class is out of range");
  const Span span{codes.data(), codes.size()};
  std::vector<bool> present(*std::max_element(span.begin(), span.end()) + 1);
  for (const int64_t c : span) present[c] = true;
  require(present.size() > 1 && std::count(present.begin(), present.end(), false) == 0,
          "a class has no rows");
  return {span, present.size()};
}

Neighbours neighbour_lists(const Integers& rows, const Array<float>& distances, int64_t n,
                           int64_t least) {
  const int64_t width = rows.size() / n;
  require(width > 0, "there are no neighbours");
  require_below(rows, n, "a neighbour is out of range", least);
  return {sized(rows, n * width), sized(distances, n * width), width};
}

Embedding embedding_view(const std::optional<Array<float>>& values, int64_t n) {
  if (!values) return {};
  const int64_t stride = values->size() / n;
  require(stride > Embedding::kExtras, "the embedding has no coordinates");
  return {sized(values, n * stride), stride - Embedding::kExtras};
}

void require_coordinates(const Space& space, int64_t n) {
  require(space.n == n && !space.factored() && !space.bias && space.metric != Metric::precomputed,
          "the space must have plain coordinates for each row");
}

Array<float> embedded(const Space& space, const Integers& codes, int threads,
                      const std::string& isa, int64_t memory, const py::object& poll) {
  const Span given = class_codes(codes).first;
  require_coordinates(space, given.size);
  Array<float> out({space.n, embedding_width(space.n, space.features.cols) + Embedding::kExtras});
  float* values = out.mutable_data();
  released(memory, poll,
           [&](const Limits& limits) { embed(space, given, values, {threads, isa, limits}); });
  return out;
}

auto copies(const Integers& rows, const Array<float>& distances,
            const std::optional<Array<float>>& embedding, const Integers& codes) {
  const Span given = class_codes(codes).first;
  const Neighbours near = neighbour_lists(rows, distances, given.size, 0);
  const Embedding embedded = embedding_view(embedding, given.size);
  Copies found =
      released(0, py::none(), [&](const Limits&) { return find_copies(near, embedded, given); });
  return std::pair(adopt(std::move(found.group)), adopt(std::move(found.speaker)));
}

auto judged(const Integers& codes, const Integers& rows, const Array<float>& distances,
            const std::optional<Array<float>>& embedding, const std::optional<Array<float>>& logits,
            bool held_out, const Space* shaped, const std::optional<Array<bool>>& believed,
            bool curated, int threads, const std::string& isa, int64_t memory,
            const py::object& poll) {
  const auto [given, classes] = class_codes(codes);
  const int64_t n = given.size;
  Evidence evidence{given,
                    neighbour_lists(rows, distances, n, -1),
                    embedding_view(embedding, n),
                    sized(logits, n * classes),
                    held_out,
                    {},
                    sized(believed, n),
                    curated};
  if (shaped) {
    require_coordinates(*shaped, n);
    require(logits.has_value(), "shaped rows come with their model's logits");
    evidence.shaped = *shaped;
  }
  Verdict verdict = released(
      memory, poll, [&](const Limits& limits) { return judge(evidence, {threads, isa, limits}); });
  return std::tuple(adopt(std::move(verdict.trust)), adopt(std::move(verdict.rivals)),
                    adopt(std::move(verdict.rival_trust)), adopt(std::move(verdict.outliers)),
                    verdict.agreement, verdict.merit, verdict.memorised);
}

}  // namespace

void bind_trust(py::module_& m) {
  m.attr("EMBEDDING_EXTRAS") = Embedding::kExtras;
  m.def("embedding_width", embedding_width);
  m.def("embedding_scratch", embedding_scratch);
  m.def("embed", embedded);
  m.def("find_copies", copies);
  m.def("judge", judged);
}
