// Pools small clusters into larger ones.
#include <algorithm>
#include <numeric>

#include "cpu/team.h"
#include "pycrust/host.h"

namespace pycrust {
namespace {

template <class T>
double squared_distance(const T* a, const T* b, int64_t d) {
  double parts[8] = {};  // so that the loop vectorises
  int64_t j = 0;
  const auto square = [&](int64_t at) { return double(a[at] - b[at]) * double(a[at] - b[at]); };
  for (; j + 8 <= d; j += 8) {
    for (int lane = 0; lane < 8; ++lane) parts[lane] += square(j + lane);
  }
  for (; j < d; ++j) parts[0] += square(j);
  return std::accumulate(parts, parts + 8, 0.0);
}

}  // namespace

template <class T>
void pool(const Pooling<T>& job, int threads, const Limits& limits) {
  const int64_t d = job.width;
  cpu::Crew crew(threads, limits);
  const double work = d * (job.members.total() + 1.0) / (job.members.count + 1);
  cpu::Team(crew).each_row(job.members.count, work, [&](int64_t home) {
    const Span members = job.members[home];
    // Measured from a member, copies of one row keep it as their centre exactly.
    const T* first = job.centres + members[0] * d;
    T* centre = job.pooled + home * d;
    std::fill_n(centre, d, T{});
    for (const int64_t i : members.part(1, members.size)) {
      const T *own = job.centres + i * d, share = job.shares[i];
      for (int64_t j = 0; j < d; ++j) centre[j] += share * (own[j] - first[j]);
    }
    for (int64_t j = 0; j < d; ++j) centre[j] += first[j];

    std::pair<double, int64_t> nearest{HUGE_VAL, INT64_MAX};
    job.moved[home] = 0;
    for (const int64_t i : members) {
      job.moved[home] += job.shares[i] * squared_distance(job.centres + i * d, centre, d);
      const std::pair own{squared_distance(job.delegates + i * d, centre, d), job.ids[i]};
      if (i == members[0] || own < nearest) nearest = own, job.speakers[home] = i;
    }
  });
}

template void pool(const Pooling<float>&, int, const Limits&);
template void pool(const Pooling<double>&, int, const Limits&);

}  // namespace pycrust
