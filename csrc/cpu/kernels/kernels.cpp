// Compiled once per instruction set, with PYCRUST_KERNELS naming the table to define. It uses
// nothing with external linkage that is inline, lest the linker keep this copy for everyone.
#include "cpu/kernels.h"

#include "common/distance.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(PYCRUST_NEON)
#include <arm_neon.h>
#endif

namespace pycrust::cpu {
namespace {
// clang-format off
#include "cpu/kernels/simd.h"
#include "cpu/kernels/points.h"
#include "cpu/kernels/measure.h"
#include "cpu/kernels/packing.h"
#include "cpu/kernels/tiles.h"
#include "cpu/kernels/scans.h"
#include "cpu/kernels/products.h"
#if defined(__AVX2__) || (defined(PYCRUST_NEON) && defined(__ARM_FEATURE_DOTPROD))
#include "cpu/kernels/byte_simd.h"
#include "cpu/kernels/bytes.h"
constexpr Packing kCoarse = {pack<finish_coarse>, byte_tile};
#else
constexpr Packing kCoarse = {};
#endif
// clang-format on

#if defined(__AVX512VNNI__)
constexpr int64_t kStoreFromDepth = 48;
#else
constexpr int64_t kStoreFromDepth = kLanes + 4;
#endif
}  // namespace

extern const Kernels PYCRUST_KERNELS;
const Kernels PYCRUST_KERNELS = {prefetch,
                                 embed,
                                 {pack<finish_fine>, tile},
                                 kCoarse,
                                 measure,
                                 add_sums,
                                 gain,
                                 thin,
                                 lowest,
                                 ceiling,
                                 rank,
                                 between,
                                 encode,
                                 decode,
                                 extend,
                                 residual,
                                 multiply,
                                 kStoreFromDepth,
                                 32 * kLanes > 256 ? 32 * kLanes : 256,
                                 2 * kLanes > kPanel ? 2 * kLanes : kPanel};

}  // namespace pycrust::cpu
