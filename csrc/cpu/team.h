// The threads of one engine call. Nothing outlives the call, so a fork finds no pool to repair.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "pycrust/engine.h"

namespace pycrust::cpu {

class Crew {
 public:
  using Task = std::function<void(int64_t task, int worker)>;

  Crew(int size, const Limits& limits) : size_(size), limits_(limits) {}
  ~Crew();

  int size() const { return size_; }
  void run(int64_t count, const Task& task);
  // Counts progress, and throws if the call has been cancelled. Safe on any thread.
  void tick(int64_t done);

 private:
  using Clock = std::chrono::steady_clock;
  struct Job {
    const Task& task;
    int64_t count;
    std::atomic<int64_t> next{0};
  };
  struct Cancelled {};

  void hire(int64_t workers);
  void serve(int worker);
  void drain(Job& job, int worker);
  void record_failure();

  int size_;
  const Limits& limits_;
  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point polled_ = Clock::now();
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr failure_;
  std::atomic<Job*> job_{nullptr};
  std::atomic<int64_t> epoch_{0};
  std::atomic<int> working_{0}, sleeping_{0};
  alignas(64) std::atomic<bool> stopped_{false};
  alignas(64) std::atomic<int64_t> done_{0};
};

// A crew, or one thread of it.
class Team {
 public:
  explicit Team(Crew& crew) : crew_(&crew), size_(crew.size()) {}

  int size() const { return size_; }
  void tick(int64_t done = 0) const { crew_->tick(done); }
  Team alone() const {
    Team one = *this;
    one.size_ = 1;
    return one;
  }
  // This team if `work`, in rough nanoseconds, repays waking it.
  Team for_work(double work) const { return work < 2e4 ? alone() : *this; }

  // Calls task(i, worker) for each i below `count`, with worker below size(). A task that splits
  // its own work does so with alone().
  template <class Task>
  void each(int64_t count, const Task& task) const {
    if (size_ > 1 && count > 1) return crew_->run(count, std::cref(task));
    for (int64_t i = 0; i < count; ++i) {
      if (i) tick();
      task(i, 0);
    }
  }

  // Calls task(first, size, worker) over [0, count) in pieces of `step`.
  template <class Task>
  void each_piece(int64_t count, int64_t step, const Task& task) const {
    each((count + step - 1) / step,
         [&](int64_t i, int worker) { task(i * step, std::min(step, count - i * step), worker); });
  }

  // Calls task(i) for each i below `count`, each of which takes about `work` nanoseconds.
  template <class Task>
  void each_row(int64_t count, double work, const Task& task) const {
    (count * work < 1e5 ? alone() : *this)  // less than starting a thread
        .each_piece(count, 1 + 2e4 / (work + 1), [&](int64_t first, int64_t size, int) {
          for (int64_t i = first; i < first + size; ++i) task(i);
        });
  }

 private:
  Crew* crew_;
  int size_;
};

struct Demand {
  double work;    // in rough nanoseconds
  int64_t bytes;  // the least that it can run in
};

// Runs independent jobs: large ones in turn on the whole team, small ones side by side. Each is
// told how much memory it has. Throws MemoryShortage first if one cannot fit.
void schedule(Team team, int64_t count, int64_t memory,
              const std::function<Demand(int64_t)>& demand,
              const std::function<void(int64_t job, Team team, int64_t memory)>& run);

}  // namespace pycrust::cpu
