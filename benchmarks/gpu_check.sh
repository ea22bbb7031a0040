#!/bin/bash
# Builds pycrust offline, tests it on this machine's GPU, runs compute-sanitizer and the benchmarks,
# and prints one table, all within eight minutes. It installs nothing and writes only to a new
# temporary folder. It needs nvcc, a C++ compiler, and Python 3.12 or later (PYTHON, or python3)
# with torch and NumPy; the tests need pytest. Exit status: 0 if every check ran and passed, 1 if one
# failed, 2 if one could not run, as without a GPU. A missed speed target shows in the table only.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
python=$(realpath --no-symlinks "$(command -v "$python" || echo "$python")")
deadline=470  # seconds
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

work=$(mktemp -d -t pycrust-gpu-check.XXXXXX) && cd "$work" || exit 1
mkdir -p objects tests
cp -r "$root/pycrust" "$root/benchmarks/gpu.py" .
cp -r "$root/tests/cuda" tests
rm -f pycrust/_core*.so

# The usual PyTorch CUDA image has Python 3.12, so the copy is adapted to it, line for line.
find . -name '*.py' -exec sed -Ei -e '1s/^/from __future__ import annotations; /' \
  -e 's/^( *except\*? )([[:alnum:]_.]+(, [[:alnum:]_.]+)+):/\1(\2):/' {} +
cp "$root/benchmarks/stand_ins.py" sitecustomize.py
export PYTHONPATH=$work${PYTHONPATH:+:$PYTHONPATH} PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
unset PYCRUST_EMULATOR

row() { echo "| $1 | $2 | $3 |" >>table; }

finish() {
  printf '\n| Check | Result | Verdict |\n|---|---|---|\n'
  cat table
  printf '\n%d s in all. The logs are in %s.\n' $SECONDS "$work"
  grep -q '| FAILED |$' table && exit 1
  grep -q '| NOT RUN |$' table && exit 2
  exit 0
}

# limited SECONDS LOG COMMAND...: gives the command that long, or what is left of the deadline
limited() {
  local seconds=$(($1 < deadline - SECONDS ? $1 : deadline - SECONDS)) log=$2 status
  shift 2
  echo "${log%.log} ..." >&2
  timeout --kill-after 3 $((seconds > 0 ? seconds : 1)) "$@" >"$log" 2>&1
  status=$?
  ((status == 124)) && printf '\nstopped after %d s\n' $seconds >>"$log"
  return $status
}

# check NAME SECONDS COMMAND...: a row with the last line of the command's output
check() {
  local name=$1 seconds=$2 log=${1//[^a-zA-Z]/-}.log verdict=passed
  shift 2
  limited "$seconds" "$log" "$@" || { verdict=FAILED; tail -n 40 "$log" >&2; }
  row "$name" "$(tail -n 1 "$log" | tr -d '=|' | sed 's/^ *//')" $verdict
  [[ $verdict == passed ]]
}

has_module() {
  "$python" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))"
}

# What CMakeLists.txt builds, without CMake, with torch's copy of pybind11, for this GPU alone.
build() {
  local csrc=$1/csrc python=$2 headers source jobs=()
  mapfile -t headers < <("$python" -c "import importlib.util, sysconfig
print('-I' + sysconfig.get_path('include'))
print('-I' + importlib.util.find_spec('torch').submodule_search_locations[0] + '/include')")
  local common=(-std=c++17 -O3 -DNDEBUG -I"$csrc" -I"$csrc/include" -c)
  local cxx=("${CXX:-c++}" "${common[@]}" -fPIC -fvisibility=hidden -ffp-contract=off -fno-math-errno
    -fno-trapping-math)
  compile() {
    "$@" -o objects/${#jobs[@]}.o &
    jobs+=($!)
  }
  kernels() { compile "${cxx[@]}" -DPYCRUST_KERNELS=kernels_"$1" "${@:2}" "$csrc/cpu/kernels/kernels.cpp"; }

  for source in "$csrc"/cuda/*.{cu,cpp}; do
    compile nvcc "${common[@]}" -arch=native -Xcompiler=-fPIC,-fvisibility=hidden "$source"
  done
  for source in "$csrc"/*/*.cpp; do
    [[ $source == "$csrc"/cuda/* || $source == "$csrc"/tests/* ]] && continue
    compile "${cxx[@]}" "${headers[@]}" -DPYCRUST_WITH_CUDA "$source"
  done
  kernels baseline
  if [[ $(uname -m) == x86_64 ]]; then
    local avx2=(-mavx2 -mfma -mf16c -mpopcnt) avx512=(-mavx512{f,bw,dq,vl})
    kernels avx2 "${avx2[@]}"
    kernels avx512 "${avx2[@]}" "${avx512[@]}"
    kernels avx512vnni "${avx2[@]}" "${avx512[@]}" -mavx512vnni
  else
    kernels neon -DPYCRUST_NEON
    kernels neondot -DPYCRUST_NEON -march=armv8.2-a+dotprod
  fi
  for job in "${jobs[@]}"; do wait "$job" || return; done
  nvcc -shared -arch=native objects/*.o -o pycrust/_core.so &&
    "$python" -c "import pycrust; assert pycrust.info()['cuda']" &&
    nvcc --version | grep release
}
export -f build

if ! has_module torch || ! command -v nvcc >/dev/null; then
  row Build "needs nvcc on the PATH, and torch in $python" "NOT RUN"
  finish
fi
check Build 240 bash -c 'build "$@"' build "$root" "$python" || finish

check "CPU selection" 30 "$python" -c "import platform, numpy, torch, pycrust
true = numpy.arange(600) % 3
x = 9 * numpy.eye(3)[true] + numpy.random.default_rng(0).normal(size=(600, 3))
given = numpy.where(numpy.arange(600) < 120, (true + 1) % 3, true)
picks = pycrust.select(torch.as_tensor(x), 30, labels=given).indices
assert len(set(picks)) == 30 and (given == true)[picks].all(), picks
print('Python', platform.python_version(), 'with torch', torch.__version__)" || finish

pytest=("$python" -m pytest -q --tb=short -p no:cacheprovider)
if ! card=$("$python" -c "import torch; print(torch.cuda.get_device_name(), 'with torch', torch.__version__)" 2>card.log); then
  has_module pytest && check "GPU tests: collection" 120 "${pytest[@]}" --collect-only tests/cuda
  check "Benchmarks: rehearsal on the CPU" 120 bash -c '"$@" && echo "at 1/100 of the size"' - \
    "$python" gpu.py --device cpu --shrink 100
  row GPU "torch finds no GPU: no kernel has run, and nothing was timed" "NOT RUN"
  finish
fi
row GPU "$card" found

if has_module pytest; then
  check "GPU tests" 120 "${pytest[@]}" tests/cuda -k "not emulated and not faiss"

  # In a process of its own, since FAISS aborts on CUDA errors.
  if "$python" -c "import torch, faiss; assert faiss.get_num_gpus()" 2>/dev/null; then
    check "faiss-gpu tests" 40 "${pytest[@]}" tests/cuda -k "not emulated and faiss"
  else
    row "faiss-gpu tests" "faiss-gpu is not installed, or sees no GPU" skipped
  fi

  if command -v compute-sanitizer >/dev/null; then
    small="not emulated and (methods_and_metrics or autograd or options or approximate_solver)"
    for tool in memcheck racecheck synccheck; do
      # Without torch's cache, each buffer is an allocation whose ends the sanitizer knows.
      PYTORCH_NO_CUDA_MEMORY_CACHING=1 check "compute-sanitizer $tool" 100 \
        compute-sanitizer --tool $tool --error-exitcode 1 --report-api-errors no \
        "${pytest[@]}" tests/cuda/test_gpu_selection.py -k "$small" &
    done
    wait
  else
    row compute-sanitizer "it is not on the PATH" "NOT RUN"
  fi
else
  row "GPU tests and compute-sanitizer" "pytest is not installed" "NOT RUN"
fi

limited $deadline benchmarks.log "$python" gpu.py
status=$?
grep '^| ' benchmarks.log | tail -n +2 >>table
((status == 0)) || row Benchmarks "$(tail -n 1 benchmarks.log | tr -d '|')" FAILED
finish
