// Greedy k-medoids as rounds of two kernels, in which each group makes one pick:
//   pick    takes the largest gain, and notes the samples that the pick is now nearest to;
//   update  takes what those samples no longer offer off the gain of every candidate.
// So all gains are always up to date. A sample changes hands about ln k times, which makes all the
// rounds together a few passes over the pairs, and none has to be repeated as a lazy one may.
//
// Gains are integers, in a unit of each group's own. Their sums are exact in any order, so nothing
// drifts and the atomics cannot change a pick. A group whose gains have become too small for its
// unit stalls until `rescale` and `survey` have started it again with a finer one.
//
// No thread block waits for another, so a grid need not fit the GPU at once.
#pragma once

#include <cmath>

#include "sweep.cuh"
#include "tile.cuh"

namespace pycrust::cuda {

constexpr int64_t kTaken = INT64_MIN;  // the gain of a candidate that was picked

struct alignas(16) Rank {
  int64_t gain;
  int32_t point;
  int32_t place;

  __device__ static Rank nobody() { return {kTaken, INT32_MAX, -1}; }
};

struct Better {
  __device__ Rank operator()(const Rank& a, const Rank& b) const {
    return b.gain > a.gain || (b.gain == a.gain && b.point < a.point) ? b : a;
  }
};

struct Group {
  int32_t first_block, end_block;
  int32_t first_strip, end_strip;  // of candidates
  int32_t most_samples;            // in any of its blocks
  int32_t pickers;                 // its thread blocks in `pick`
  int32_t first_pick, budget;
};

enum class Phase : int32_t {
  opening,  // the distances are infinite, and the first pick has the smallest sum
  stalled,
  rescaled,
  running,
  finished,
};

struct Progress {
  Phase phase;
  int32_t made = 0;
  double scale = 0;   // a power of two: units to a weighted distance of 1
  int64_t floor = 0;  // a best gain below this stalls the group
};

// A count that starts from zero in each round, and needs no clearing.
struct Counter {
  unsigned long long round_and_count;

  // Returns the count before.
  __device__ int32_t add(uint32_t round, uint32_t more) {
    atomicMax(&round_and_count, static_cast<unsigned long long>(round) << 32);
    return static_cast<uint32_t>(
        atomicAdd(&round_and_count, static_cast<unsigned long long>(more)));
  }
  __device__ int32_t in(uint32_t round) const {
    return round_and_count >> 32 == round ? static_cast<uint32_t>(round_and_count) : 0;
  }
};

struct Block {
  int32_t group;
  int32_t first_strip;
};

// One of a point's places among the samples.
struct Place {
  int32_t block;  // -1 ends the chain
  int32_t position;
};

struct Rounds {
  DeviceLists candidates, samples;
  const Group* groups;
  const Block* blocks;
  Place* first_places;  // by point
  Place* next_places;   // by entry of `samples`

  const float* weights;  // by point, or null
  float* distances;      // by point
  float* earlier;        // by point: the distance before the last change
  int32_t* owners;       // by point
  int32_t* picks;
  int64_t* gains;  // by entry of `candidates`
  Rank* tops;      // by strip: its best candidate, whose place is the strip
  Place* leaders;  // by strip: where that candidate is

  uint32_t round;
  Progress* progress;  // by group. `pick` writes to the next, and the host swaps the two
  Progress* next_progress;
  Counter* change_counts;  // by block
  int32_t* changes;        // by block, like `samples`: the positions that this round changed
  Counter* queued;
  Task* queue;  // the strips that those changes bear on

  __device__ double weight(int32_t point) const { return weights ? weights[point] : 1; }
};

// Chains together the places of each point. A thread to each entry of the samples.
static __global__ void chain_places(Rounds r, int32_t blocks) {
  const int64_t entry = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (entry >= r.samples.offsets[blocks]) return;
  int32_t block = 0;
  for (int32_t end = blocks; end - block > 1;) {
    const int32_t middle = block + (end - block) / 2;
    (r.samples.offsets[middle] <= entry ? block : end) = middle;
  }
  Place place{block, static_cast<int32_t>(entry - r.samples.offsets[block])};
  unsigned long long bits;
  memcpy(&bits, &place, sizeof bits);
  bits = atomicExch(reinterpret_cast<unsigned long long*>(r.first_places) + r.samples.items[entry],
                    bits);
  memcpy(r.next_places + entry, &bits, sizeof bits);
}

// Gives each stalled group the finest unit in which no gain can overflow. A thread block to each.
static __global__ void rescale(Rounds r, const int32_t* groups) {
  const Group group = r.groups[groups[blockIdx.x]];
  Progress& progress = r.progress[groups[blockIdx.x]];
  if (progress.phase != Phase::stalled) return;
  double largest = 0;
  const int64_t end = r.samples.offsets[group.end_block];
#pragma unroll 4
  for (int64_t at = r.samples.offsets[group.first_block] + threadIdx.x; at < end;
       at += blockDim.x) {
    const int32_t sample = r.samples.items[at];
    largest = fmax(largest, r.weight(sample) * r.distances[sample]);
  }
  largest = block_reduce(largest, [](double a, double b) { return fmax(a, b); });
  if (threadIdx.x != 0) return;
  constexpr int64_t kFloor = int64_t{1} << 32;  // rounding is then far below that of a distance
  const double scale = largest > 0 ? ldexp(1.0, 61 - ilogb(largest * group.most_samples)) : 0;
  progress = {Phase::rescaled, progress.made, scale, scale > progress.scale ? kFloor : 0};
}

// What a sample adds to the gain of a candidate at distance d as its own goes from `low` to `high`.
// Precomputed distances may be a rounding below zero, but no gain may be: it would stall for ever.
struct Share {
  __device__ Share(double factor, float low, float high)
      : factor(factor), low(fmaxf(low, 0)), high(fmaxf(high, 0)), whole(factor * this->high) {}
  __device__ int64_t operator()(float d) const {
    return d < high ? whole - static_cast<int64_t>(factor * fmaxf(d, low)) : 0;
  }

  double factor;
  float low, high;
  int64_t whole;
};

// For each candidate of a strip, sums term(sample)(distance) over `count` of the block's samples,
// which are the `chosen` ones unless that is null. Its gain becomes renew(gain, sum).
template <class Total, class Distances, class Term, class Renew>
__device__ void tally(const Distances& distances, const Rounds& r, const Task& strip,
                      const int32_t* chosen, int32_t count, Term term, Renew renew) {
  const Strip cols = r.candidates.strip(strip.owner, strip.index);
  Total totals[kEach] = {};
  for (int32_t tile = 0; tile < divide_up(count, kTile); ++tile) {
    Strip rows = r.samples.strip(strip.owner, tile);
    if (chosen) rows.chosen = chosen + rows.first;
    if (count - rows.first < kTile) rows.count = count - rows.first;
    Tile d;
    distances(rows, cols, d);
    if (!warp_has_rows(rows)) continue;
    for_each([&](int i) {
      const auto of_sample = term(rows.point(tile_row(i)));
      if (tile_row(i) < rows.count) for_each([&](int j) { totals[j] += of_sample(d[i][j]); });
    });
  }

  __shared__ Total of_crews[kSide][kTile];
  for_each([&](int j) { of_crews[threadIdx.x / kSide][tile_col(j)] = totals[j]; });
  __syncthreads();
  if (warp_index() == 0) {
    int64_t* gains = r.gains + r.candidates.offsets[strip.owner] + cols.first;
    Rank best = Rank::nobody();
    for_each<kTile / kWarp>([&](int half) {
      const int col = half * kWarp + lane_index();
      if (col >= cols.count || gains[col] == kTaken) return;
      Total total = 0;
      for_each<kSide>([&](int crew) { total += of_crews[crew][col]; });
      gains[col] = renew(gains[col], total);
      best = Better()(best, {gains[col], cols.point(col), cols.first + col});
    });
    best = warp_reduce(best, Better());
    if (lane_index() == 0) {
      const int32_t number = r.blocks[strip.owner].first_strip + strip.index;
      r.tops[number] = {best.gain, best.point, number};
      r.leaders[number] = {strip.owner, best.place};
    }
  }
  __syncthreads();
}

// Works out the gains afresh, in the groups that are in this phase. A thread block to each strip.
template <class Distances, Phase When>
__global__ void __launch_bounds__(kTileThreads, Distances::kResident)
    survey(Distances distances, Rounds r, Slice slice) {
  const Task strip = slice.tasks[blockIdx.x];
  const Progress progress = r.progress[r.blocks[strip.owner].group];
  if (progress.phase != When) return;
  const int32_t count = r.samples.size(strip.owner);
  if constexpr (When == Phase::opening) {
    const auto term = [&](int32_t sample) {
      return [weight = r.weight(sample)](float d) { return weight * fmaxf(d, 0); };
    };
    tally<double>(distances, r, strip, nullptr, count, term, [](int64_t, double sum) {
      int64_t bits;  // they sort as the sums do
      memcpy(&bits, &sum, sizeof bits);
      return INT64_MAX - bits;
    });
  } else {
    const auto term = [&](int32_t sample) {
      return Share(r.weight(sample) * progress.scale, 0, r.distances[sample]);
    };
    tally<int64_t>(distances, r, strip, nullptr, count, term,
                   [](int64_t, int64_t sum) { return sum; });
  }
}

// The thread blocks take every `step`th strip of the queue, starting from `first`.
template <class Distances>
__global__ void __launch_bounds__(kTileThreads, Distances::kResident)
    update(Distances distances, Rounds r, int32_t first, int32_t step) {
  for (int64_t at = first + blockIdx.x; at < r.queued->in(r.round); at += step) {
    const Task strip = r.queue[at];
    const double scale = r.progress[r.blocks[strip.owner].group].scale;
    const auto term = [&](int32_t sample) {
      return Share(r.weight(sample) * scale, r.distances[sample], r.earlier[sample]);
    };
    tally<int64_t>(distances, r, strip, r.changes + r.samples.offsets[strip.owner],
                   r.change_counts[strip.owner].in(r.round), term,
                   [](int64_t gain, int64_t lost) { return gain - lost; });
  }
}

// Tells each block that lists the sample. The first to tell one queues its strips, unless that is
// the pick's own block.
__device__ inline void note_change(const Rounds& r, int32_t sample, int32_t own_block) {
  for (Place place = r.first_places[sample]; place.block >= 0;) {
    const int32_t block = place.block, slot = r.change_counts[block].add(r.round, 1);
    r.changes[r.samples.offsets[block] + slot] = place.position;
    place = r.next_places[r.samples.offsets[block] + place.position];
    if (slot > 0 || block == own_block) continue;
    const int32_t strips = r.candidates.tiles(block);
    Task* queue = r.queue + r.queued->add(r.round, strips);
    for (int32_t strip = 0; strip < strips; ++strip) queue[strip] = {block, strip};
  }
}

// One warp queues all the strips of a block.
__device__ inline void queue_block(const Rounds& r, int32_t block) {
  const int32_t strips = r.candidates.tiles(block);
  const int64_t first = lane_index() == 0 ? r.queued->add(r.round, strips) : 0;
  Task* queue = r.queue + from_lane(first, 0);
  for (int32_t strip = lane_index(); strip < strips; strip += kWarp) queue[strip] = {block, strip};
}

__device__ inline Rank best_of(const Rounds& r, const Group& group) {
  Rank best = Rank::nobody();
#pragma unroll 8
  for (int32_t strip = group.first_strip + threadIdx.x; strip < group.end_strip;
       strip += kTileThreads) {
    best = Better()(best, r.tops[strip]);
  }
  return block_reduce(best, Better());
}

// A group's thread blocks all find its pick, and share out the samples. Rows are candidates here.
template <class Distances>
__global__ void __launch_bounds__(kTileThreads, Distances::kResident)
    pick(Distances distances, Rounds r, const Task* tasks) {
  const Task task = tasks[blockIdx.x];
  const Group group = r.groups[task.owner];
  Progress progress = r.progress[task.owner];
  const bool opening = progress.phase == Phase::opening;
  bool picking = progress.phase != Phase::stalled && progress.phase != Phase::finished;
  Rank best = Rank::nobody();
  if (picking) {
    best = best_of(r, group);
    picking = best.gain >= progress.floor;
    progress.made += picking;
    progress.phase = progress.made == group.budget ? Phase::finished
                     : picking && !opening         ? Phase::running
                                                   : Phase::stalled;
  }
  if (task.index == 0 && threadIdx.x == 0) r.next_progress[task.owner] = progress;
  if (!picking) return;

  const Place place = r.leaders[best.place];
  const bool running = progress.phase == Phase::running;
  if (task.index == 0 && warp_index() == 1) {  // the first warp has the distances to work out
    if (running) queue_block(r, place.block);
    if (lane_index() == 0) {
      r.gains[r.candidates.offsets[place.block] + place.position] = kTaken;
      r.picks[group.first_pick + progress.made - 1] = best.point;
    }
  }

  Strip row = r.candidates.strip(place.block, 0);
  row.first = place.position;
  row.count = 1;
  for (int32_t tile = task.index; tile < r.samples.tiles(place.block); tile += group.pickers) {
    const Strip cols = r.samples.strip(place.block, tile);
    Tile d;
    distances(row, cols, d);
    // The last row of a strip repeats, so both crews of the first warp hold it.
    if (warp_index() != 0) continue;
    for_each<kTile / kWarp>([&](int half) {
      const int col = half * kWarp + lane_index();
      const float distance = lane_index() < kSide ? d[0][2 * half] : d[0][2 * half + 1];
      const int32_t sample = cols.point(col);
      if (col >= cols.count || !(distance < r.distances[sample])) return;
      r.earlier[sample] = r.distances[sample];
      r.distances[sample] = distance;
      r.owners[sample] = best.point;
      if (running) note_change(r, sample, place.block);
    });
  }
}

}  // namespace pycrust::cuda
