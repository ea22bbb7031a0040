# The C++ library. It knows neither Python nor torch, and also builds by itself: cmake -S csrc
cmake_minimum_required(VERSION 3.24)
project(pycrust VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

add_library(pycrust STATIC
  api/c.cpp
  api/select.cpp
  common/budgets.cpp
  common/invert.cpp
  common/pooling.cpp
  common/ranking.cpp
  common/swap.cpp
  cpu/central.cpp
  cpu/coarse.cpp
  cpu/engine.cpp
  cpu/geometry.cpp
  cpu/greedy.cpp
  cpu/nearest.cpp
  cpu/table.cpp
  cpu/team.cpp
  cpu/within.cpp
  trust/columns.cpp
  trust/copies.cpp
  trust/dense.cpp
  trust/embed.cpp
  trust/evidence.cpp
  trust/judge.cpp
  trust/memorisation.cpp
  trust/noise.cpp
  trust/outliers.cpp)
add_library(pycrust::pycrust ALIAS pycrust)
target_include_directories(pycrust PRIVATE .
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(pycrust PUBLIC cxx_std_17)
target_link_libraries(pycrust PUBLIC Threads::Threads)

# Multiplications are fused only where the source says so, so that machines round alike.
set(options -Wall -Wextra -ffp-contract=off -fno-math-errno)
target_compile_options(pycrust PRIVATE ${options} -fno-trapping-math)

function(add_kernels name)
  add_library(kernels_${name} OBJECT cpu/kernels/kernels.cpp)
  target_include_directories(kernels_${name} PRIVATE include .)
  target_compile_definitions(kernels_${name} PRIVATE PYCRUST_KERNELS=kernels_${name})
  target_compile_options(kernels_${name} PRIVATE ${options} ${ARGN})
  target_sources(pycrust PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c -mpopcnt)
  # GCC 12 warns about the deliberately undefined values in its own AVX-512 header.
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -Wno-uninitialized
             $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_kernels(avx2 ${avx2})
  add_kernels(avx512 ${avx512})
  add_kernels(avx512vnni ${avx512} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_kernels(neon -DPYCRUST_NEON)
  add_kernels(neondot -DPYCRUST_NEON -march=armv8.2-a+dotprod)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(CMakePackageConfigHelpers)
  set(version ${CMAKE_CURRENT_BINARY_DIR}/pycrust-config-version.cmake)
  write_basic_package_version_file(${version} COMPATIBILITY SameMajorVersion)
  install(TARGETS pycrust EXPORT pycrust-targets ARCHIVE DESTINATION lib)
  install(DIRECTORY include/ DESTINATION include PATTERN cuda.h EXCLUDE)
  install(EXPORT pycrust-targets NAMESPACE pycrust:: DESTINATION lib/cmake/pycrust)
  install(FILES pycrust-config.cmake ${version} DESTINATION lib/cmake/pycrust)
endif()
