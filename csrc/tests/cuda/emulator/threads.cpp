// This file is built without instrumentation, and tells the sanitizers what they should see.
#include "threads.h"

#include <ucontext.h>

#include <thread>

#include "cuda_runtime.h"

#ifdef EMULATOR_ADDRESS_SANITIZER
#include <sanitizer/common_interface_defs.h>
#endif
#ifdef EMULATOR_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr size_t kStackBytes = 64 << 10;

#ifdef EMULATOR_THREAD_SANITIZER
constexpr unsigned kProcessors = 3;
void release(void* token) { __tsan_release(token); }
void acquire(void* token) { __tsan_acquire(token); }
#else
constexpr unsigned kProcessors = 1;
void release(void*) {}
void acquire(void*) {}
#endif

struct Context {
  void* resume[5];
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  void* fiber = nullptr;  // ThreadSanitizer's
};

struct Thread : Context {
  ucontext_t start;
  bool started = false;
  Meeting meeting;
  int line;
  uint64_t value;
  alignas(64) char memory[kStackBytes];
};

// Runs thread blocks, one after another. Its threads are kept from launch to launch.
struct Processor : Context {
  Thread threads[kMostThreads];
  const std::function<void()>* kernel;
  uint64_t values[kWarp];
  // What the sanitizer synchronises on. Barriers take turns with two tokens, or a thread that
  // has hurried on to the next barrier would seem to come before one that is leaving the last.
  char entry, exit, block_tokens[2], warp_tokens[kWarp][2];
  unsigned block_turn = 0, warp_turns[kWarp] = {};
};
thread_local Processor* processor;

void announce_arrival([[maybe_unused]] Context* from) {
#ifdef EMULATOR_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(nullptr, from ? &from->stack : nullptr,
                                  from ? &from->stack_bytes : nullptr);
#endif
}

// swapcontext makes a system call each time, so it only starts a thread.
[[gnu::noinline]] void jump(Context& to, ucontext_t* start) {
#ifdef EMULATOR_ADDRESS_SANITIZER
  static thread_local void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
#endif
#ifdef EMULATOR_THREAD_SANITIZER
  __tsan_switch_to_fiber(to.fiber, __tsan_switch_to_fiber_no_sync);
#endif
  if (start) setcontext(start);
  __builtin_longjmp(to.resume, 1);
}

[[gnu::noinline]] void switch_to(Context& from, Context& to, ucontext_t* start = nullptr) {
  if (!__builtin_setjmp(from.resume)) jump(to, start);
}

// Not inlined: a thread may come back on another system thread, with another `processor`.
[[gnu::noinline]] void run_kernel() {
  acquire(&processor->entry);
  (*processor->kernel)();
  release(&processor->exit);
  meet(Meeting::exit, 0);
}

void thread_main() {
  announce_arrival(processor);
  for (;;) run_kernel();
}

ucontext_t* prepare(Thread& thread) {
  thread.started = true;
  getcontext(&thread.start);
  thread.stack_bytes = thread.start.uc_stack.ss_size = kStackBytes;
  thread.stack = thread.start.uc_stack.ss_sp = thread.memory;
  makecontext(&thread.start, thread_main, 0);
#ifdef EMULATOR_THREAD_SANITIZER
  thread.fiber = __tsan_create_fiber(0);
#endif
  return &thread.start;
}

// A stuck thread never reaches its exit, so this is what orders its work before the host's.
void abandon(Thread& thread) {
#ifdef EMULATOR_THREAD_SANITIZER
  if (thread.started) {
    __tsan_switch_to_fiber(thread.fiber, __tsan_switch_to_fiber_no_sync);
    __tsan_switch_to_fiber(processor->fiber, 0);
  }
#endif
  thread.started = false;
}

void resume(unsigned index) {
  Thread& thread = processor->threads[index];
  threadIdx.x = index;
  switch_to(*processor, thread, thread.started ? nullptr : prepare(thread));
  announce_arrival(nullptr);
}

bool together(const Thread* threads, unsigned count) {
  for (unsigned i = 1; i < count; ++i) {
    if (threads[i].meeting != threads[0].meeting || threads[i].line != threads[0].line)
      return false;
  }
  return true;
}

unsigned in_order(unsigned i, unsigned count, bool backwards) {
  return backwards ? count - 1 - i : i;
}

// Runs a warp as far as the block's next barrier, or its end.
bool run_warp(unsigned warp, bool backwards) {
  const Thread* lanes = processor->threads + warp * kWarp;
  for (;;) {
    for (unsigned i = 0; i < kWarp; ++i) resume(warp * kWarp + in_order(i, kWarp, backwards));
    if (!together(lanes, kWarp)) return false;
    if (lanes->meeting == Meeting::block || lanes->meeting == Meeting::exit) return true;
    for (unsigned lane = 0; lane < kWarp; ++lane) processor->values[lane] = lanes[lane].value;
    processor->warp_turns[warp] += lanes->meeting == Meeting::warp;
  }
}

bool run_block(bool backwards) {
  const unsigned warps = blockDim.x / kWarp;
  release(&processor->entry);
  do {
    for (unsigned i = 0; i < warps; ++i) {
      if (!run_warp(in_order(i, warps, backwards), backwards)) return false;
    }
    if (!together(processor->threads, blockDim.x)) return false;
    ++processor->block_turn;
  } while (processor->threads->meeting != Meeting::exit);
  acquire(&processor->exit);
  return true;
}

}  // namespace

[[gnu::noinline]] const uint64_t* meet(Meeting meeting, int line, uint64_t value) {
  Processor& home = *processor;
  Thread& thread = home.threads[threadIdx.x];
  const unsigned warp = threadIdx.x / kWarp;
  char* token = meeting == Meeting::block  ? &home.block_tokens[home.block_turn % 2]
                : meeting == Meeting::warp ? &home.warp_tokens[warp][home.warp_turns[warp] % 2]
                                           : nullptr;
  thread.meeting = meeting;
  thread.line = line;
  thread.value = value;
  if (token) release(token);
  switch_to(thread, home);
  announce_arrival(&home);
  if (token) acquire(token);
  return home.values;
}

bool run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  static Processor* const processors = new Processor[kProcessors];
  static unsigned launches = 0;
  const bool backwards = ++launches % 3;  // a round has two launches, so each gets both orders
  bool agreed[kProcessors];
  const auto run_share = [&](unsigned share) {
    processor = processors + share;
    processor->kernel = &kernel;
#ifdef EMULATOR_THREAD_SANITIZER
    processor->fiber = __tsan_get_current_fiber();
#endif
    gridDim.x = blocks;
    blockDim.x = threads;
    agreed[share] = true;
    for (unsigned i = share; i < blocks && agreed[share]; i += kProcessors) {
      blockIdx.x = in_order(i, blocks, backwards);
      agreed[share] = run_block(backwards);
    }
    if (agreed[share]) return;
    for (Thread& thread : processor->threads) abandon(thread);
  };
  if (kProcessors == 1) {
    run_share(0);
    return agreed[0];
  }
  std::thread workers[kProcessors];
  for (unsigned share = 0; share < kProcessors; ++share)
    workers[share] = std::thread(run_share, share);
  bool all = true;
  for (unsigned share = 0; share < kProcessors; ++share) {
    workers[share].join();
    all = all && agreed[share];
  }
  return all;
}

}  // namespace emulator

uint64_t __shfl_sync(unsigned, uint64_t value, int lane, int line) {
  return emulator::meet(emulator::Meeting::exchange, line, value)[lane];
}

unsigned __ballot_sync(unsigned, bool vote, int line) {
  const uint64_t* votes = emulator::meet(emulator::Meeting::exchange, line, vote);
  unsigned bits = 0;
  for (unsigned lane = 0; lane < emulator::kWarp; ++lane) bits |= votes[lane] << lane;
  return bits;
}
