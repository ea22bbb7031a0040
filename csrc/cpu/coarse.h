// Decides where 8-bit products pay. They take half the time of 16-bit ones, but longer to pack, and
// their bounds are looser: by about 0.3% of the points' spread. The choice never changes a result.
#pragma once

#include <optional>

#include "cpu/geometry.h"

namespace pycrust::cpu {

// The space of `fine` packed as bytes, if these rows and columns are wide and many enough.
std::optional<Geometry> coarse_for_sums(const Geometry& fine, Span rows, Span columns);

// The same, unless loose bounds would leave many near pairs in doubt, each to be measured.
std::optional<Geometry> coarse_for_pairs(const Geometry& fine, Span rows, Span columns, Team team);

}  // namespace pycrust::cpu
