// What the bindings share. pycrust validates its users' input; they check only that what they are
// handed cannot make the library read out of bounds.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "pycrust/engine.h"

namespace pycrust::python {

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style>;
using Integers = Array<int64_t>;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline void require_below(const Integers& values, int64_t end, const char* message,
                          int64_t least = 0) {
  // Either difference is negative for a value out of range. Without a branch, the loop vectorises.
  uint64_t signs = 0;
  for (const uint64_t v : Span{values.data(), values.size()}) signs |= (v - least) | (end - 1 - v);
  require(signs >> 63 == 0, message);
}

template <class T>
const T* sized(const Array<T>& values, int64_t size) {
  require(values.size() == size, "an array has the wrong length");
  return values.data();
}

template <class T>
const T* sized(const std::optional<Array<T>>& values, int64_t size) {
  return values ? sized(*values, size) : nullptr;
}

template <class T>
Array<T> adopt(std::vector<T>&& values) {
  auto* owned = new std::vector<T>(std::move(values));
  const py::capsule owner(owned, [](void* p) { delete static_cast<std::vector<T>*>(p); });
  return Array<T>(owned->size(), owned->data(), owner);
}

// Runs `call` without the GIL, taking it back now and then for Ctrl-C and for `poll`.
template <class Call>
auto released(int64_t memory, const py::object& poll, Call call) {
  const Limits limits{memory, [&](int64_t done) {
                        const py::gil_scoped_acquire gil;
                        if (PyErr_CheckSignals()) throw py::error_already_set();
                        if (!poll.is_none()) poll(done);
                      }};
  const py::gil_scoped_release no_gil;
  return call(limits);
}

}  // namespace pycrust::python
