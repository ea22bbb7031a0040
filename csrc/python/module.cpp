// The Python module: the engine and the host's steps.
#include <algorithm>

#include "pycrust/host.h"
#include "python/arrays.h"
#include "text/rows.h"

using namespace pycrust;
using namespace pycrust::python;
using namespace pybind11::literals;

void bind_cuda(py::module_& module);
void bind_trust(py::module_& module);

namespace {

using ListArrays = std::pair<Integers, Integers>;  // offsets, items

Lists lists(const ListArrays& arrays, int64_t n) {
  const auto& [offsets, items] = arrays;
  const int64_t *data = offsets.data(), count = offsets.size() - 1;
  require(count >= 0 && data[0] == 0 && data[count] == items.size() &&
              std::is_sorted(data, data + count + 1),
          "offsets do not partition the items");
  require_below(items, n, "a point is out of range");
  return {count, data, items.data()};
}

Blocks blocks(const Space& space, const ListArrays& candidates, const ListArrays& samples) {
  require(candidates.first.size() == samples.first.size(), "a block lacks a list");
  return {lists(candidates, space.n), lists(samples, space.n)};
}

ListArrays adopt_lists(Inverted&& lists) {
  return {adopt(std::move(lists.offsets)), adopt(std::move(lists.items))};
}

void bind_views(py::module_& m) {
  py::enum_<Dtype>(m, "Dtype")
      .value("uint8", Dtype::uint8)
      .value("float16", Dtype::float16)
      .value("bfloat16", Dtype::bfloat16)
      .value("float32", Dtype::float32)
      .value("float64", Dtype::float64);
  py::enum_<Metric>(m, "Metric")
      .value("euclidean", Metric::euclidean)
      .value("sqeuclidean", Metric::sqeuclidean)
      .value("cosine", Metric::cosine)
      .value("precomputed", Metric::precomputed);

  py::class_<Matrix>(m, "Matrix")
      .def(py::init([](const py::object&, uintptr_t data, Dtype dtype, int64_t rows, int64_t cols,
                       int64_t row_stride, int64_t col_stride) {
             return Matrix{
                 reinterpret_cast<void*>(data), dtype, rows, cols, row_stride, col_stride};
           }),
           py::keep_alive<1, 2>());

  py::class_<Space>(m, "Space")
      .def(py::init([](const Matrix& features, const Matrix* residuals, bool bias, Metric metric,
                       const std::optional<Integers>& index, double feature_gain,
                       double residual_gain) {
             if (index) require_below(*index, features.rows, "a row is out of range");
             require(!residuals || residuals->rows == features.rows, "the factors differ in rows");
             return Space{index ? index->size() : features.rows,
                          features,
                          residuals ? *residuals : Matrix{},
                          bias,
                          metric,
                          index ? index->data() : nullptr,
                          feature_gain,
                          residual_gain};
           }),
           "features"_a, "residuals"_a, "bias"_a, "metric"_a, "index"_a.noconvert(),
           "feature_gain"_a, "residual_gain"_a, py::keep_alive<1, 2>(), py::keep_alive<1, 3>(),
           py::keep_alive<1, 6>())
      .def_property_readonly("distance_gain", &Space::distance_gain);
}

Integers cover(Engine& engine, const Space& space, const ListArrays& candidates,
               const ListArrays& samples, const Integers& first_block, const Integers& budgets,
               const std::optional<Array<float>>& weights, Array<float> distances, Integers owners,
               int64_t memory, const py::object& poll) {
  Cover problem{blocks(space, candidates, samples), budgets.size(),
                sized(first_block, budgets.size() + 1), budgets.data(), sized(weights, space.n)};
  require_below(first_block, problem.blocks.count() + 1, "a block is out of range");
  int64_t total = 0;
  for (int64_t g = 0; g < problem.groups; total += problem.budgets[g++]) {
    const int64_t* at = problem.blocks.candidates.offsets;
    require(problem.budgets[g] >= 0 &&
                problem.budgets[g] <= at[problem.first_block[g + 1]] - at[problem.first_block[g]],
            "a budget exceeds its candidates");
  }
  require(distances.size() == space.n && owners.size() == space.n, "the state has the wrong size");
  Integers picks(total);
  problem.distances = distances.mutable_data();
  problem.owners = owners.mutable_data();
  problem.picks = picks.mutable_data();
  released(memory, poll, [&](const Limits& limits) { engine.cover(space, problem, limits); });
  return picks;
}

void bind_engine(py::module_& m) {
  py::class_<Engine>(m, "Engine")
      .def("inspect",
           [](Engine& engine, const Matrix& matrix, int64_t memory, const py::object& poll) {
             const Extent extent = released(memory, poll, [&](const Limits& limits) {
               return engine.inspect(matrix, limits);
             });
             return std::tuple(extent.low, extent.high, extent.bad_row);
           })
      .def("residuals",
           [](Engine& engine, const Matrix& logits, const Integers& labels, uintptr_t out,
              int64_t memory, const py::object& poll) {
             require_below(labels, logits.cols, "a label is out of range");
             const int64_t* classes = sized(labels, logits.rows);
             released(memory, poll, [&](const Limits& limits) {
               engine.residuals(logits, classes, reinterpret_cast<float*>(out), limits);
             });
           })
      .def("cover", cover, "space"_a, "candidates"_a, "samples"_a, "first_block"_a, "budgets"_a,
           "weights"_a, "distances"_a.noconvert(), "owners"_a.noconvert(), "memory"_a, "poll"_a)
      .def("sums",
           [](Engine& engine, const Space& space, const ListArrays& candidates,
              const ListArrays& samples, const std::optional<Array<float>>& weights,
              const Integers& ranks, int64_t memory, const py::object& poll) {
             const Blocks all = blocks(space, candidates, samples);
             const float* w = sized(weights, space.n);
             const int64_t* r = sized(ranks, all.count());
             Array<double> out(all.candidates.total());
             double* sums = out.mutable_data();
             released(memory, poll,
                      [&](const Limits& limits) { engine.sums(space, all, w, r, sums, limits); });
             return out;
           })
      .def("within",
           [](Engine& engine, const Space& space, const ListArrays& candidates,
              const ListArrays& samples, const Array<float>& radii, int64_t memory,
              const py::object& poll) {
             const Blocks all = blocks(space, candidates, samples);
             const float* r = sized(radii, space.n);
             Pairs pairs = released(memory, poll, [&](const Limits& limits) {
               return engine.within(space, all, r, limits);
             });
             return std::tuple(adopt(std::move(pairs.offsets)), adopt(std::move(pairs.samples)),
                               adopt(std::move(pairs.distances)));
           })
      .def("nearest", [](Engine& engine, const Space& space, const ListArrays& candidates,
                         const ListArrays& samples, int64_t count, bool skip_self, int64_t memory,
                         const py::object& poll) {
        require(count > 0, "count must be positive");
        const Blocks all = blocks(space, candidates, samples);
        Integers points({all.samples.total(), count});
        Array<float> distances({all.samples.total(), count});
        int64_t* p = points.mutable_data();
        float* d = distances.mutable_data();
        released(memory, poll, [&](const Limits& limits) {
          engine.nearest(space, all, count, skip_self, p, d, limits);
        });
        return std::pair(points, distances);
      });
  m.def("cpu_engine", cpu_engine);
  m.def("instruction_sets", instruction_sets);
}

Integers swapped(Engine& engine, const Space& space, const ListArrays& candidates,
                 const ListArrays& samples, const Array<float>& radii,
                 const std::optional<Array<float>>& weights, const Integers& first_candidate,
                 const ListArrays& places, int threads, int64_t memory, const py::object& poll) {
  const Blocks all = blocks(space, candidates, samples);
  const float *r = sized(radii, space.n), *w = sized(weights, space.n);
  const Lists picks = lists(places, all.candidates.total());
  const int64_t* first = sized(first_candidate, picks.count + 1);
  require_below(first_candidate, all.candidates.total() + 1, "a group is out of range");
  return adopt(released(memory, poll, [&](const Limits& limits) {
    const Pairs pairs = engine.within(space, all, r, limits);
    return swap_picks(pairs, space.n, r, w, first, picks, threads, limits);
  }));
}

template <class T>
auto pooled(const Array<T>& centres, const Array<T>& delegates, const Array<double>& shares,
            const Integers& ids, const ListArrays& members, int threads) {
  const int64_t n = ids.size(), width = centres.shape(1);
  const Lists homes = lists(members, n);
  for (int64_t home = 0; home < homes.count; ++home) require(homes[home].size, "a home is empty");
  Array<T> out({homes.count, width});
  Array<double> moved(homes.count);
  Integers speakers(homes.count);
  const Pooling<T> job{width,
                       sized(centres, n * width),
                       sized(delegates, n * width),
                       sized(shares, n),
                       ids.data(),
                       homes,
                       out.mutable_data(),
                       moved.mutable_data(),
                       speakers.mutable_data()};
  released(0, py::none(), [&](const Limits& limits) { pool(job, threads, limits); });
  return std::tuple(out, moved, speakers);
}

void bind_host(py::module_& m) {
  m.def("pool", pooled<float>).def("pool", pooled<double>);
  m.def("swap_picks", swapped);
  m.def("gain", gain);
  m.def("apportion", [](int64_t k, const Integers& sizes) {
    return adopt(apportion(k, {sizes.data(), sizes.size()}));
  });
  m.def("invert", [](const Integers& keys, int64_t count, int64_t width) {
    require(width > 0, "width must be positive");
    const int64_t* data = keys.data();
    require(std::all_of(data, data + keys.size(), [&](int64_t key) { return key < count; }),
            "a key is out of range");
    return adopt_lists(invert({data, keys.size()}, count, width));
  });
  m.def("smallest", [](const ListArrays& arrays, const Array<double>& values,
                       const Integers& counts, int threads) {
    const Lists all = lists(arrays, INT64_MAX);
    const double* v = sized(values, all.total());
    const int64_t* c = sized(counts, all.count);
    return adopt_lists(released(
        0, py::none(), [&](const Limits& limits) { return smallest(all, v, c, threads, limits); }));
  });
  m.def("weigh", [](const Space& space, const Integers& picks, const Integers& owners,
                    const Array<float>& distances, const std::optional<Array<double>>& weights) {
    require_below(picks, space.n, "a pick is out of range");
    require_below(owners, space.n, "an owner is out of range", -1);
    Weighing found = weigh(space, {picks.data(), picks.size()}, sized(owners, space.n),
                           sized(distances, space.n), sized(weights, space.n));
    return std::pair(adopt(std::move(found.weights)), found.cost);
  });
}

py::object split_rows(const py::bytes& data, char separator, char decimal, const py::bytes& roles) {
  const std::string_view block = data;
  const text::Form form{separator, decimal, roles};
  auto rows = released(0, py::none(), [&](const Limits&) { return text::split_rows(block, form); });
  if (!rows) return py::none();
  return py::make_tuple(adopt(std::move(rows->numbers)), rows->words, adopt(std::move(rows->texts)),
                        adopt(std::move(rows->odd)), adopt(std::move(rows->lines)), rows->height,
                        rows->last);
}

}  // namespace

PYBIND11_MODULE(_core, m) {
  static const py::handle shortage =
      py::exception<MemoryShortage>(m, "MemoryShortage", PyExc_MemoryError).release();
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      if (error) std::rethrow_exception(error);
    } catch (const MemoryShortage& e) {
      PyErr_SetObject(shortage.ptr(), py::int_(e.needed).ptr());
    }
  });
  bind_views(m);
  bind_engine(m);
  bind_host(m);
  bind_trust(m);
  m.def("split_rows", &split_rows);
#if defined(PYCRUST_WITH_CUDA)
  bind_cuda(m);
  m.attr("with_cuda") = true;
#else
  m.attr("with_cuda") = false;
#endif
}
