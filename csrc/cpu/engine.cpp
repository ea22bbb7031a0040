// The CPU engine: chooses the kernels, and gives each call its threads.
#include "pycrust/engine.h"

#include <algorithm>

#include "cpu/operations.h"

#if defined(__linux__)
#include <sys/auxv.h>
#endif

namespace pycrust {
namespace cpu {

extern const Kernels kernels_baseline, kernels_avx2, kernels_avx512, kernels_avx512vnni,
    kernels_neon, kernels_neondot;

std::vector<std::pair<std::string, const Kernels*>> runnable() {
  std::vector<std::pair<std::string, const Kernels*>> sets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    if (__builtin_cpu_supports("avx512vnni")) sets.emplace_back("avx512vnni", &kernels_avx512vnni);
    sets.emplace_back("avx512", &kernels_avx512);
  }
  // Every processor with these two also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.emplace_back("avx2", &kernels_avx2);
  }
#elif defined(__aarch64__)
#if defined(HWCAP_ASIMDDP)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) sets.emplace_back("neondot", &kernels_neondot);
#endif
  sets.emplace_back("neon", &kernels_neon);
#endif
  sets.emplace_back("baseline", &kernels_baseline);
  return sets;
}

const Kernels& kernels_of(const std::string& isa) {
  std::string known;
  for (const auto& [name, kernels] : runnable()) {
    if (isa.empty() || isa == name) return *kernels;
    known += (known.empty() ? "" : ", ") + name;
  }
  throw std::invalid_argument("the instruction set must be one that this machine runs (" + known +
                              "), got '" + isa + "'");
}

namespace {

class CpuEngine final : public Engine {
 public:
  CpuEngine(int threads, const Kernels& kernels) : threads_(threads), kernels_(kernels) {}

  Extent inspect(const Matrix& matrix, const Limits& limits) override {
    Crew crew(threads_, limits);
    const Team team(crew);
    std::vector<Extent> found(team.size());
    team.each_piece(matrix.rows, piece(matrix), [&](int64_t first, int64_t count, int worker) {
      Extent& own = found[worker];
      if (own.bad_row >= 0) return;
      const auto finite = [&](int64_t from, int64_t to) {
        return kernels_.extend(matrix, from, to, &own.low, &own.high);
      };
      if (!finite(first, first + count)) {
        for (own.bad_row = first; own.bad_row + 1 < first + count; ++own.bad_row) {
          if (!finite(own.bad_row, own.bad_row + 1)) break;
        }
      }
      team.tick(count);
    });
    Extent all;
    for (const Extent& own : found) {
      all.low = std::min(all.low, own.low);
      all.high = std::max(all.high, own.high);
      if (own.bad_row >= 0 && (all.bad_row < 0 || own.bad_row < all.bad_row)) {
        all.bad_row = own.bad_row;
      }
    }
    return all;
  }

  void residuals(const Matrix& logits, const int64_t* labels, float* out,
                 const Limits& limits) override {
    Crew crew(threads_, limits);
    Team(crew).each_piece(
        logits.rows, piece(logits) / 8 + 1, [&](int64_t first, int64_t count, int) {
          const Buffer<double> scratch(round_up(logits.cols, kPanel));
          for (int64_t row = first; row < first + count; ++row) {
            kernels_.residual(logits, row, labels[row], scratch.get(), out + row * logits.cols);
          }
          crew.tick(count);
        });
  }

  void cover(const Space& space, const Cover& problem, const Limits& limits) override {
    with_team(space, Grain::shorts, limits,
              [&](const Geometry& geometry, Team team, int64_t memory) {
                cpu::cover(geometry, problem, team, memory);
              });
  }

  void sums(const Space& space, const Blocks& blocks, const float* weights, const int64_t* ranks,
            double* out, const Limits& limits) override {
    with_team(space, Grain::floats, limits,
              [&](const Geometry& geometry, Team team, int64_t memory) {
                cpu::sums(geometry, blocks, weights, ranks, out, team, memory);
              });
  }

  void nearest(const Space& space, const Blocks& blocks, int64_t count, bool skip_self,
               int64_t* points, float* distances, const Limits& limits) override {
    with_team(space, Grain::shorts, limits,
              [&](const Geometry& geometry, Team team, int64_t memory) {
                cpu::nearest(geometry, blocks, count, skip_self, points, distances, team, memory);
              });
  }

  Pairs within(const Space& space, const Blocks& blocks, const float* radii,
               const Limits& limits) override {
    Pairs pairs;
    with_team(space, Grain::floats, limits,
              [&](const Geometry& geometry, Team team, int64_t memory) {
                pairs = cpu::within(geometry, blocks, radii, team, memory);
              });
    return pairs;
  }

 private:
  static int64_t piece(const Matrix& matrix) { return (1 << 19) / (matrix.cols + 1) + 1; }

  // Threads need scratch space of their own. Fewer are used where that is short, so that whether
  // a call fits does not depend on the machine.
  template <class Run>
  void with_team(const Space& space, Grain grain, const Limits& limits, Run run) const {
    const Geometry geometry(space, kernels_, grain);
    const int64_t each = geometry.worker_bytes();
    for (int64_t size = std::clamp<int64_t>(limits.memory / 4 / each, 1, threads_);; size /= 2) {
      try {
        Crew crew(size, limits);
        return run(geometry, Team(crew), limits.memory - size * each);
      } catch (const MemoryShortage& shortage) {
        if (size == 1) throw MemoryShortage(shortage.needed + each);
      }
    }
  }

  const int threads_;
  const Kernels& kernels_;
};

}  // namespace
}  // namespace cpu

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto& set : cpu::runnable()) names.push_back(set.first);
  return names;
}

std::unique_ptr<Engine> cpu_engine(int threads, const std::string& isa) {
  if (threads < 1) throw std::invalid_argument("threads must be at least 1");
  return std::make_unique<cpu::CpuEngine>(threads, cpu::kernels_of(isa));
}

}  // namespace pycrust
