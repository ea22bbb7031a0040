// The vote's part of the Python module.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "../cpu/ballots.h"

namespace py = pybind11;
using namespace pycrust::cpu;

namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

// Holds the arrays that Ballots views. It takes over the memory of the neighbour lists.
struct HeldBallots {
  HeldBallots(Array<int64_t> indices, Array<float> distances, const Array<int32_t>& labels,
              int threads)
      : voters(std::move(indices)),
        weights(std::move(distances)),
        classes({py::ssize_t{kSlots}, labels.size()}),
        copies(labels.size()),
        threads(threads) {
    const int64_t n = labels.size(), count = voters.size() / std::max<int64_t>(n, 1);
    const auto outside = [&](int64_t voter) { return voter < 0 || voter >= n; };
    if (count < 1 || count > kMostVoters || voters.size() != n * count ||
        weights.size() != n * count ||
        std::any_of(voters.data(), voters.data() + n * count, outside)) {
      throw std::invalid_argument("the neighbour lists do not suit the labels");
    }
    if (*std::min_element(labels.data(), labels.data() + n) < 0) {
      throw std::invalid_argument("a label is negative");
    }
    view = {n,
            count,
            voters.data(),
            weights.mutable_data(),
            classes.mutable_data(),
            copies.mutable_data()};
    const py::gil_scoped_release no_gil;
    std::copy_n(labels.data(), n, view.classes);
    draw_up(view, threads);
  }

  // Each sample votes for its label with the strength `own`, and perhaps for one other class.
  Array<float> count(const Array<float>& own,
                     const std::optional<std::pair<Array<int32_t>, Array<float>>>& others) const {
    if (own.size() != view.n ||
        (others && (others->first.size() != view.n || others->second.size() != view.n))) {
      throw std::invalid_argument("every sample must vote");
    }
    Array<float> shares({int64_t{kSlots + 1}, view.n});
    float* out = shares.mutable_data();
    const py::gil_scoped_release no_gil;
    std::vector<Votes> votes(view.n);
    for (int64_t i = 0; i < view.n; ++i) {
      votes[i] = {{view.classes[i], others ? others->first.data()[i] : kEmptySlot},
                  {own.data()[i], others ? others->second.data()[i] : 0}};
    }
    count_votes(view, votes.data(), out, threads);
    return shares;
  }

  Array<int64_t> voters;
  Array<float> weights;
  Array<int32_t> classes;
  Array<int8_t> copies;
  int threads;
  Ballots view;
};

}  // namespace

void bind_ballots(py::module_& module) {
  module.attr("SLOTS") = kSlots;
  module.attr("EMPTY") = kEmptySlot;
  py::class_<HeldBallots>(module, "Ballots")
      .def(py::init<Array<int64_t>, Array<float>, const Array<int32_t>&, int>())
      .def("count", &HeldBallots::count, py::arg("own"), py::arg("others") = py::none())
      .def_readonly("weights", &HeldBallots::weights)
      .def_readonly("classes", &HeldBallots::classes)
      .def_readonly("copies", &HeldBallots::copies);
}
