// The hot loops, compiled once per instruction set from cpu/kernels/.
//
// Most pairs of points never matter, so the engine screens them with integer products,
// which give a lower bound on each distance, and measures in double only what decides a result.
#pragma once

#include "pycrust/space.h"

namespace pycrust::cpu {

// What a packed coordinate is. Floats give estimates of the distances, and integers lower bounds.
enum class Grain { bytes, shorts, floats };

// Points are packed in panels of 16, word by word: panel[word][point]. The first few words are
// floats, of which the second is the squared norm. The rest hold the coordinates.
constexpr int64_t kPanel = 16;
constexpr int64_t kQuad = 4;       // points that are packed together
constexpr int64_t kTerms = 3;      // scale, squared norm and slack
constexpr int64_t kByteTerms = 6;  // see kernels/bytes.h
constexpr int64_t kChunk = 128;    // bytes whose products are summed in 16 bits
constexpr int64_t kStretch = 400;  // words at most in one pass over a tile, to stay in cache
constexpr float kFar = 1e30f;      // the squared norm of a panel's unused places

struct Layout {
  // Coordinates after embedding, each part padded with zeros to a multiple of room_step.
  int64_t feature_room, residual_room;
  int64_t feature_words, residual_words;
  int64_t depth;  // words in all
  Grain grain;
  bool root;  // the distance is the Euclidean one, not its square
  const float* dither;
};

struct Gain {
  float sum;
  int32_t live;
};

struct Lowest {
  int32_t column;
  float next;  // the least of the other values
};

// c += a b, where a is rows x depth, and b and c are dense with `cols` columns. Each sum runs in
// the order of the depth, so it does not depend on how the rows are divided.
struct Product {
  int64_t rows, depth, cols;
  const float* a;
  int64_t a_row_stride, a_col_stride;
  const float* b;
  float* c;
};

struct Packing {
  // Fills places in a panel with up to kQuad embedded points. `scratch` has room for one more than
  // that.
  void (*pack)(const Space&, const Layout&, const int64_t* points, int64_t count,
               const double* centre, float* scratch, int32_t* place);
  // out[r * stride + c], for the first `rows` points of `a` and `cols` of `b`. Unless it is 1,
  // `rows` is rounded up to a multiple of 8.
  void (*tile)(const Layout&, const int32_t* a, int64_t rows, const int32_t* b, int64_t cols,
               float* out, int64_t stride);
};

// Column counts are multiples of kPanel. Lists that a kernel writes need kPanel spare places.
struct Kernels {
  // Asks for the start of a point's row, ahead of its use.
  void (*prefetch)(const Space&, int64_t point);
  // Writes coordinates whose Euclidean distances, or their squares, are the space's, less `centre`.
  // Returns the features' squared length.
  double (*embed)(const Space&, const Layout&, int64_t point, const double* centre, float* out);
  Packing fine;    // of shorts and floats
  Packing coarse;  // of bytes; null where those are no faster
  // Exact distances from `point` to `others`. `scratch` has room for an embedded point.
  void (*measure)(const Space&, int64_t point, const int32_t* others, int64_t count,
                  double* scratch, float* out);

  // Adds the tile's weighted sums to row_sums and col_sums, either of which may be null.
  void (*add_sums)(const float* tile, int64_t stride, int64_t rows, int64_t cols,
                   const float* row_weights, const float* col_weights, double* row_sums,
                   double* col_sums);
  // The weighted sum of max(0, current - row), and how many terms are live (positive). Their
  // columns, counted from `first`, and values are written out unless live_columns is null.
  Gain (*gain)(const float* row, const float* current, const float* weights, int32_t first,
               int64_t cols, int32_t* live_columns, float* live_values);
  // The same on a list, compacted in place; `current` and `weights` (or null) go by id.
  Gain (*thin)(int32_t* ids, float* values, int64_t count, const float* current,
               const float* weights);
  // Where a row has its least value. None is negative.
  Lowest (*lowest)(const float* row, int64_t cols);
  // A value that at least `rank` of the row's do not exceed, and seldom many more; infinite if it
  // has too few. None is negative. `scratch` has room for 4 * rank + kPanel.
  float (*ceiling)(const float* row, int64_t cols, int64_t rank, float* scratch);
  // Each value's place once they are sorted, equal ones in their order; in time count^2. Both lists
  // have kPanel spare places.
  void (*rank)(const float* values, int64_t count, int32_t* places);
  // Lists the columns with low < value <= high, and returns their number. `out` has room for
  // twice the columns and a panel.
  int64_t (*between)(const float* row, int64_t cols, float low, float high, int32_t* out);

  // 16-bit codes, rounded down, of the 32 octaves above `floor`. `mirror`, unless null, gets the
  // transpose; `rows` is then a multiple of 8.
  void (*encode)(const float* tile, int64_t stride, int64_t rows, int64_t cols, float floor,
                 uint16_t* codes, uint16_t* mirror, int64_t code_stride);
  void (*decode)(const uint16_t* codes, int64_t cols, float floor, float* out);

  // Widens [low, high] to hold rows [first, last); returns false if they are not finite.
  bool (*extend)(const Matrix&, int64_t first, int64_t last, double* low, double* high);
  // `scratch` has room for the row, rounded up to a multiple of kPanel.
  void (*residual)(const Matrix& logits, int64_t row, int64_t label, double* scratch, float* out);
  void (*multiply)(const Product&);

  // From this depth on, reading a stored bound beats computing it again.
  int64_t store_from_depth;
  // From this width on, bytes save more on the products than they add to the other steps.
  int64_t coarse_from_width;
  int64_t room_step;  // a multiple of kPanel, and at least two vectors of floats
};

}  // namespace pycrust::cpu
