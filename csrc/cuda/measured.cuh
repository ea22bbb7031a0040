// Tiles of distances from the rows themselves.
//
// Distances are sums of squared differences. That takes twice the arithmetic of the Gram form,
// but nothing cancels: offsets and near-duplicates need no centring, no copy and no second look,
// and no tensor core or TF32 setting is involved. A pair's distance has the same bits in every
// tile and in both orders.
#pragma once

#include <cmath>
#include <type_traits>

#include "common/distance.h"
#include "tile.cuh"

namespace pycrust::cuda {

// An element as it lies in memory, and the number that those bits hold, if it is finite. `widen`
// would go through double, which most GPUs take slowly.
__device__ inline uint32_t bits_of(uint8_t x) { return x; }
__device__ inline uint32_t bits_of(Half x) { return x.bits; }
__device__ inline uint32_t bits_of(Brain x) { return x.bits; }
__device__ inline uint32_t bits_of(float x) { return __float_as_uint(x); }
__device__ inline uint64_t bits_of(double x) { return __double_as_longlong(x); }

__device__ inline float number_in(uint32_t bits, const uint8_t*) { return bits; }
__device__ inline float number_in(uint32_t bits, const Half*) {
  return float_from_bits((bits & 0x8000u) << 16 | (bits & 0x7fffu) << 13) * 0x1p112f;
}
__device__ inline float number_in(uint32_t bits, const Brain*) {
  return float_from_bits(bits << 16);
}
__device__ inline float number_in(uint32_t bits, const float*) { return float_from_bits(bits); }
__device__ inline double number_in(uint64_t bits, const double*) {
  return __longlong_as_double(bits);
}

// With `Split`, a value is the sum of two floats, which keeps the digits of float64 input and of
// unit vectors while the inner loop stays in float, where every GPU is fast.
template <bool Split>
struct Measured {
  static constexpr int kResident = 2;  // thread blocks that a multiprocessor should hold
  Points points;

  Measured turned() const { return *this; }

  __device__ void operator()(const Strip& rows, const Strip& cols, Tile& out) const {
    const Space& space = points.space;
    __shared__ Sources sources;
    __syncthreads();  // the last tile's readers are done
    if (threadIdx.x < 2 * kTile) {
      const int side = threadIdx.x / kTile, i = threadIdx.x % kTile;
      const int32_t point = side == 0 ? rows.point(i) : cols.point(i);
      const int64_t row = points.stored(point);
      Source& source = sources[side][i];
      source.starts[0] = row * space.features.row_stride;
      if constexpr (Split) {
        source.starts[1] = row * space.residuals.row_stride;
        source.norms = points.norms ? points.norms[point] : Norms{space.feature_gain, 0, 0};
      }
    }
    __syncthreads();

    const bool wanted = warp_has_rows(rows);
    squared_differences(sources, false, wanted, out);
    if (Split && points.norms) {
      Tile of_residuals;
      squared_differences(sources, true, wanted, of_residuals);
      if (!wanted) return;
      turn_opposites(sources, out, of_residuals);
      for_each_pair([&](int i, int j) {
        out[i][j] =
            from_unit_factors(out[i][j], of_residuals[i][j], sources[0][tile_row(i)].norms.length,
                              sources[1][tile_col(j)].norms.length);
      });
    } else if (wanted) {
      for_each_pair([&](int i, int j) {
        out[i][j] = space.metric == Metric::euclidean ? sqrtf(out[i][j]) * kDrop
                                                      : out[i][j] * (kDrop * kDrop);
      });
    }
  }

 private:
  // Values, near 1 after their gain, are lifted so that tiny differences can still be squared.
  static constexpr float kLift = 1 << 30;
  static constexpr float kDrop = 1 / kLift;

  // A slab is the part of both strips' rows that is in shared memory.
  static constexpr int kParts = Split ? 2 : 1;
  static constexpr int kQuads = 8;
  static constexpr int kSlabCols = 4 * kQuads / kParts;
  static constexpr int kLoads = kTile * kSlabCols / kTileThreads;  // by a thread, of each side
  struct alignas(16) Quad {
    float at[4];
  };
  using Slab = Quad[2][kTile][kQuads + 1];  // the spare Quad spreads rows over the memory banks
  // Elements as they were read. Nothing touches them until they are needed, or it would wait.
  using Bits = std::conditional_t<Split, uint64_t, uint32_t>;
  using Fetched = Bits[2][kLoads];

  struct Source {
    int64_t starts[2];  // of the point's features and residuals, in elements
    Norms norms;
  };
  using Sources = Source[2][kTile];

  // With a and b the squared distances between the two pairs of unit factors,
  // 2 (1 - cos) = a + b - ab/2, and |x - y|^2 = (|x| - |y|)^2 + 2 |x| |y| (1 - cos).
  __device__ float from_unit_factors(float lifted_a, float lifted_b, double x, double y) const {
    const double a = double{lifted_a} * (kDrop * kDrop), b = double{lifted_b} * (kDrop * kDrop);
    const double turn = fmax(fma(-0.5 * a, b, a + b), 0.0);
    const Metric metric = points.space.metric;
    if (metric == Metric::cosine) return (x == 0) != (y == 0) ? 1 : fmin(0.5 * turn, 2.0);
    const double squared = fma(x * y, turn, (x - y) * (x - y));
    return metric == Metric::euclidean ? sqrt(squared) : squared;
  }

  // r (x) h and -r (x) -h are one point, and the formula above cancels for such pairs. They are
  // rare, so each thread measures its own again, slowly, with both factors of one point negated.
  __device__ void turn_opposites(const Sources& sources, Tile& a, Tile& b) const {
    constexpr float kOpposite = 3 * kLift * kLift;  // 120 degrees
    uint64_t pairs = 0;
    for_each_pair([&](int i, int j) {
      if (a[i][j] > kOpposite && b[i][j] > kOpposite) pairs |= 1 << (i * kEach + j);
    });
    for (; pairs; pairs &= pairs - 1) {
      const int pair = __ffsll(pairs) - 1;
      const Source& x = sources[0][tile_row(pair / kEach)];
      const Source& y = sources[1][tile_col(pair % kEach)];
      const float new_a = squared_sum(x, y, false), new_b = squared_sum(x, y, true);
      for_each_pair([&](int i, int j) {
        if (i * kEach + j == pair) a[i][j] = new_a, b[i][j] = new_b;
      });
    }
  }

  __device__ float squared_sum(const Source& x, const Source& y, bool of_residuals) const {
    const Space& space = points.space;
    const Matrix& matrix = of_residuals ? space.residuals : space.features;
    double sum = 0;
#pragma unroll 1
    for (int64_t col = 0; col < matrix.cols + (space.bias && !of_residuals); ++col) {
      // If nvcc fused one product with the sum, the two orders of a pair would differ.
      const auto unit = [&](const Source& point) {
        const int64_t at = point.starts[of_residuals] + col * matrix.col_stride;
        const auto read = [&](const auto* data) { return widen(data[at]); };
        const double value = col < matrix.cols ? with_row(matrix, 0, read) : 1;
        return __dmul_rn(value, point.norms.scale(of_residuals));
      };
      const double both = unit(x) + unit(y);
      sum += both * both;
    }
    return sum * (kLift * kLift);
  }

  // A thread moves one column of kLoads rows of each side.
  __device__ static int loaded_col() { return threadIdx.x % kSlabCols; }
  template <class Visit>
  __device__ __forceinline__ static void for_each_load(Visit visit) {
    for_each<2 * kLoads>([&](int load) {
      const int i = load % kLoads;
      visit(load / kLoads, i, threadIdx.x / kSlabCols + i * (kTile / kLoads));
    });
  }

  __device__ __forceinline__ void fetch(const Sources& sources, bool of_residuals, int64_t col,
                                        Fetched& fetched) const {
    const Matrix& matrix = of_residuals ? points.space.residuals : points.space.features;
    if (col >= matrix.cols) return;
    with_row(matrix, 0, [&](const auto* data) {
      if constexpr (sizeof *data <= sizeof(Bits)) {
        data += col * matrix.col_stride;
        for_each_load([&](int side, int i, int row) {
          fetched[side][i] = bits_of(data[sources[side][row].starts[of_residuals]]);
        });
      }
    });
  }

  __device__ __forceinline__ void stage(const Sources& sources, bool of_residuals, int64_t col,
                                        const Fetched& fetched, Slab& slab) const {
    const Space& space = points.space;
    const Matrix& matrix = of_residuals ? space.residuals : space.features;
    const auto put = [&](int side, int row, auto value) {
      float* parts = slab[side][row][loaded_col() * kParts / 4].at + loaded_col() * kParts % 4;
      if constexpr (Split) {
        const double scaled =
            __dmul_rn(value, sources[side][row].norms.scale(of_residuals) * kLift);
        const float high = scaled;
        parts[0] = high;
        parts[1] = scaled - high;
      } else {
        parts[0] = value * static_cast<float>(space.feature_gain) * kLift;
      }
    };
    if (col >= matrix.cols) {
      const float filler = space.bias && !of_residuals && col == matrix.cols;
      for_each_load([&](int side, int, int row) { put(side, row, filler); });
      return;
    }
    with_row(matrix, 0, [&](const auto* data) {
      if constexpr (sizeof *data <= sizeof(Bits)) {
        for_each_load(
            [&](int side, int i, int row) { put(side, row, number_in(fetched[side][i], data)); });
      }
    });
  }

  __device__ __forceinline__ static void add_slab(const Slab& slab, int quads, Tile& out) {
    Tile sum = {};  // summing by slabs keeps rounding from growing with the width
#pragma unroll 2
    for (int quad = 0; quad < quads; ++quad) {
      Quad a[kEach];
      for_each([&](int i) { a[i] = slab[0][tile_row(i)][quad]; });
      for_each([&](int j) {
        const Quad b = slab[1][tile_col(j)][quad];
        for_each<4 / kParts>([&](int col) {
          for_each([&](int i) {
            float difference = a[i].at[col * kParts] - b.at[col * kParts];
            if constexpr (Split) difference += a[i].at[2 * col + 1] - b.at[2 * col + 1];
            sum[i][j] = fmaf(difference, difference, sum[i][j]);
          });
        });
      });
    }
    for_each_pair([&](int i, int j) { out[i][j] += sum[i][j]; });
  }

  // Each slab is read from memory while the one before it is worked on.
  __device__ __forceinline__ void squared_differences(const Sources& sources, bool of_residuals,
                                                      bool wanted, Tile& out) const {
    const Space& space = points.space;
    __shared__ Slab slab;
    for_each_pair([&](int i, int j) { out[i][j] = 0; });
    if (of_residuals && !space.residuals.data) return;
    const int64_t width = of_residuals ? space.residuals.cols : space.features.cols + space.bias;
    Fetched fetched = {};
    fetch(sources, of_residuals, loaded_col(), fetched);
    for (int64_t first = 0; first < width; first += kSlabCols) {
      stage(sources, of_residuals, first + loaded_col(), fetched, slab);
      __syncthreads();
      fetch(sources, of_residuals, first + kSlabCols + loaded_col(), fetched);
      const int cols = width - first < kSlabCols ? width - first : kSlabCols;
      if (wanted) add_slab(slab, (cols * kParts + 3) / 4, out);
      __syncthreads();
    }
  }
};

}  // namespace pycrust::cuda
