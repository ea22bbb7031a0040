// The space in which labels are judged: the rows' principal subspace, whitened by the covariance
// within classes as in linear discriminant analysis, with each row scaled to nearly unit length.
#include <cmath>
#include <numeric>
#include <optional>
#include <random>

#include "pycrust/host.h"
#include "pycrust/trust.h"
#include "trust/columns.h"
#include "trust/dense.h"

namespace pycrust::trust {
namespace {

constexpr int64_t kWidest = 256, kNarrowest = 64;
constexpr int64_t kSubspaceRows = 4096, kCovarianceRows = 16'384;  // the samples for each
constexpr int64_t kRun = 8;      // classmates that are sampled together
constexpr int64_t kBatch = 256;  // rows in a sum of outer products
constexpr int64_t kPiece = 64;   // rows that a thread transforms at a time
// Directions that hold less than this share of the variance are not raised to the others' level.
constexpr double kRidge = 1.0 / 1024;
constexpr double kRidgeRows = 3;  // the share grows by this over n, since few rows tell little
// A row is scaled as if it had one more coordinate, with this many times the variance of a usual
// direction. Where there are few directions, its length then still counts.
constexpr double kLiftVariance = 12;

// At most `count` rows, in the order of the classes, and in runs so that classmates are among them.
std::vector<int64_t> sample_of(const std::vector<int64_t>& by_class, int64_t count) {
  const int64_t n = by_class.size();
  if (n <= count) return by_class;
  std::vector<int64_t> sample(count);
  for (int64_t i = 0; i < count; ++i) sample[i] = by_class[i / kRun * kRun * n / count + i % kRun];
  return sample;
}

void orthonormalise(Dense& basis, const Algebra& algebra) {
  Dense gram(basis.cols, basis.cols), next(basis.rows, basis.cols);
  algebra.add_outer(basis, basis, basis.rows, gram);
  const Dense w = whitening(gram, 1e-6 * trace(gram) + 1e-30);
  algebra.multiply(basis[0], basis.stride, basis.rows, w, next);
  basis = std::move(next);
}

// Nearly the first principal axes, as columns: a random sketch of the rows and one step of subspace
// iteration.
Dense principal_axes(const ScaledRows& rows, Span sample, int64_t width, const Algebra& algebra) {
  const int64_t d = rows.cols();
  Dense batch(kBatch, rows.room()), mixed(kBatch, width), axes(d, width);
  batch.cols = d;
  const auto each_batch = [&](const auto& use) {
    for (int64_t first = 0; first < sample.size; first += kBatch) {
      const Span part = sample.part(first, kBatch);
      algebra.team.each_row(part.size, d, [&](int64_t i) { rows.read(part[i], batch[i]); });
      use(first, part.size);
      algebra.team.tick();
    }
  };
  {
    Dense sketch(width, d);
    std::minstd_rand random;
    each_batch([&](int64_t first, int64_t size) {
      for (int64_t i = 0; i < size; ++i) {
        const float sign = random() >> 16 & 1 ? 1 : -1, *row = batch[i];
        float* sum = sketch[(first + i) % width];
        for (int64_t j = 0; j < d; ++j) sum[j] += sign * row[j];
      }
    });
    for (int64_t j = 0; j < d; ++j) {
      for (int64_t k = 0; k < width; ++k) axes[j][k] = sketch[k][j];
    }
  }
  orthonormalise(axes, algebra);
  Dense next(d, width);
  each_batch([&](int64_t, int64_t size) {
    algebra.multiply(batch[0], batch.stride, size, axes, mixed);
    algebra.add_outer(batch, mixed, size, next);
  });
  for (int pass = 0; pass < 2; ++pass) orthonormalise(next, algebra);  // one leaves rounding
  return next;
}

// The embedding while it is being made.
struct Rows {
  float* values;
  int64_t n, width;

  int64_t stride() const { return width + Embedding::kExtras; }
  float* operator[](int64_t i) const { return values + i * stride(); }
};

// Writes each row's coordinates along `axes`, and in place of its residual the square of that.
void project(const ScaledRows& rows, const std::optional<Dense>& axes, Rows out,
             const Algebra& algebra) {
  std::vector<std::optional<Dense>> scratch(algebra.team.size());
  algebra.team.each_piece(out.n, kPiece, [&](int64_t first, int64_t size, int worker) {
    Dense& read = scratch[worker] ? *scratch[worker] : scratch[worker].emplace(kPiece, rows.room());
    Dense along(axes ? size : 0, out.width);
    float squares[kPiece];
    for (int64_t i = 0; i < size; ++i) squares[i] = rows.read(first + i, read[i]);
    if (axes) algebra.alone().multiply(read[0], read.stride, size, *axes, along);
    for (int64_t i = 0; i < size; ++i) {
      float* row = out[first + i];
      std::copy_n(axes ? along[i] : read[i], out.width, row);
      row[out.width + 1] = axes ? std::max(squares[i] - dot(row, row, out.width), 0.0f) : 0;
    }
    algebra.team.tick(size);
  });
}

// The mean of the outer products of the rows less their class's mean. The means are shrunk by the
// share of their spread that chance explains, or labels that say nothing would shape the space to
// suit themselves.
Dense covariance_within(Rows rows, Span codes, const Lists& members, Span sample,
                        const Algebra& algebra) {
  const int64_t m = rows.width, classes = members.count;
  Dense means(classes, m);
  std::vector<double> squares(classes), between(classes);
  algebra.team.each_row(classes, double(m) * rows.n / classes, [&](int64_t c) {
    std::vector<double> sum(m);
    for (const int64_t i : members[c]) {
      for (int64_t j = 0; j < m; ++j) sum[j] += rows[i][j];
      squares[c] += dot(rows[i], rows[i], m);
    }
    for (int64_t j = 0; j < m; ++j) means[c][j] = sum[j] / members[c].size;
    between[c] = members[c].size * double{dot(means[c], means[c], m)};
  });
  const double explained = std::accumulate(between.begin(), between.end(), 1e-30);
  const double rest = std::accumulate(squares.begin(), squares.end(), 0.0) - explained;
  const double by_chance = classes < rows.n ? rest * (classes - 1) / (rows.n - classes) : explained;
  const float kept = std::clamp(1 - by_chance / explained, 0.0, 1.0);

  Dense batch(std::min(kBatch, sample.size), m), covariance(m, m);
  const float share = 1 / std::sqrt(sample.size);
  // A row with a wrong label is far from its class's mean, along just the direction that tells the
  // two classes apart. So no row counts for more than a usual one.
  const float longest = std::sqrt(std::max(rest + (1 - kept) * explained, 0.0) / rows.n);
  for (int64_t first = 0; first < sample.size; first += kBatch) {
    const Span part = sample.part(first, kBatch);
    for (int64_t i = 0; i < part.size; ++i) {
      const float *row = rows[part[i]], *mean = means[codes[part[i]]];
      for (int64_t j = 0; j < m; ++j) batch[i][j] = row[j] - kept * mean[j];
      const float scale =
          share * std::min(1.0f, longest / (std::sqrt(dot(batch[i], batch[i], m)) + 1e-30f));
      for (int64_t j = 0; j < m; ++j) batch[i][j] *= scale;
    }
    algebra.add_outer(batch, batch, part.size, covariance);
    algebra.team.tick();
  }
  // Classes that are single points still need a scale.
  for (int64_t j = 0; j < m; ++j) covariance[j][j] += 1e-8 * explained / rows.n + 1e-20;
  return covariance;
}

void whiten(Rows rows, const Dense& w, const Algebra& algebra) {
  algebra.team.each_piece(rows.n, kPiece, [&](int64_t first, int64_t size, int) {
    Dense white(size, rows.width);
    algebra.alone().multiply(rows[first], rows.stride(), size, w, white);
    for (int64_t i = 0; i < size; ++i) std::copy_n(white[i], rows.width, rows[first + i]);
  });
}

// The variance along a usual direction: the mean square of two rows' product, over that of a
// length.
double usual_variance(Rows rows, Span sample) {
  double products = 0, squares = 1e-30;
  for (int64_t at = 0; at < sample.size; ++at) {
    const float* row = rows[sample[at]];
    const double product = dot(row, rows[sample[(at * 7919 + 1) % sample.size]], rows.width);
    products += product * product, squares += dot(row, row, rows.width);
  }
  return std::max(products / squares, squares / sample.size / rows.width) + 1e-20;
}

}  // namespace

int64_t embedding_width(int64_t rows, int64_t cols) {
  return std::min(cols, std::clamp(rows / 4 / cpu::kPanel * cpu::kPanel, kNarrowest, kWidest));
}

int64_t embedding_scratch(int64_t rows, int64_t cols, int threads) {
  const int64_t m = cpu::round_up(embedding_width(rows, cols), cpu::kPanel), room = cols + 32;
  const int64_t subspace = cols > m ? (kBatch + 2 * m) * room : 0;
  const int64_t workers = std::min<int64_t>(threads, cpu::pieces(rows, kPiece));
  return 4 * (subspace + workers * kPiece * (room + m) + (4 * m + kBatch) * m + 16 * room);
}

void embed(const Space& space, Span codes, float* out, const Host& host) {
  const int64_t n = space.n, d = space.features.cols;
  const Rows rows{out, n, embedding_width(n, d)};
  cpu::Crew crew(n * d < 3e4 ? 1 : host.threads, host.limits);  // less than starting a thread
  const Algebra algebra{cpu::kernels_of(host.isa), cpu::Team(crew)};
  const int64_t classes = *std::max_element(codes.begin(), codes.end()) + 1;
  const Inverted by_class = invert(codes, classes, 1);
  const Lists members{classes, by_class.offsets.data(), by_class.items.data()};
  const std::vector<int64_t> few = sample_of(by_class.items, kSubspaceRows),
                             many = sample_of(by_class.items, kCovarianceRows);
  const Span sample{few.data(), int64_t(few.size())};
  {
    const ScaledRows scaled(space, algebra.kernels, sample, codes, algebra.team);
    std::optional<Dense> axes;
    if (d > rows.width) axes = principal_axes(scaled, sample, rows.width, algebra);
    project(scaled, axes, rows, algebra);
  }
  const Dense within =
      covariance_within(rows, codes, members, {many.data(), int64_t(many.size())}, algebra);
  const double ridge = trace(within) * (kRidge + kRidgeRows / n);
  whiten(rows, whitening(within, ridge), algebra);

  const double lift = std::sqrt(kLiftVariance * usual_variance(rows, sample));
  algebra.team.each_row(n, rows.width, [&, m = rows.width](int64_t i) {
    float* row = rows[i];
    const float scale = 1 / std::sqrt(dot(row, row, m) + lift * lift);
    for (int64_t j = 0; j < m; ++j) row[j] *= scale;
    row[m] = lift * scale;
    row[m + 1] = std::sqrt(row[m + 1] / ridge) / lift;
  });
}

}  // namespace pycrust::trust
