# The CPU kernels: the same sources, built into one library per instruction set. Separate libraries keep
# the linker from handing baseline code an AVX-512 copy of some inline function.
cmake_minimum_required(VERSION 3.18)
project(graphuq LANGUAGES CXX)

find_package(OpenMP REQUIRED)

# The baseline library is always built, as graphuq asks it which of the others to load.
set(GRAPHUQ_ONLY "" CACHE STRING "The one other instruction set to build, or widest; empty for all")
if(GRAPHUQ_ONLY STREQUAL "widest")
  set(probe ${CMAKE_BINARY_DIR}/widest.cpp)
  file(WRITE ${probe} "#include \"${CMAKE_SOURCE_DIR}/csrc/cpu_features.cpp\"
    int main() { return graphuq_widest_instruction_set(); }")
  try_run(widest probe_compiled ${CMAKE_BINARY_DIR} ${probe} CXX_STANDARD 17)
  if(NOT probe_compiled)
    message(FATAL_ERROR "csrc/cpu_features.cpp does not compile")
  endif()
  set(instruction_sets baseline avx2 avx512)
  list(GET instruction_sets ${widest} GRAPHUQ_ONLY)
endif()

function(add_kernels instruction_set)
  if(GRAPHUQ_ONLY AND NOT instruction_set MATCHES "^(baseline|${GRAPHUQ_ONLY})$")
    return()
  endif()
  set(name graphuq_${instruction_set})
  add_library(${name} MODULE
    csrc/aggregate.cpp csrc/aggregate_max.cpp csrc/aggregate_mean.cpp csrc/attend.cpp csrc/attend_dynamic.cpp
    csrc/checksum.cpp csrc/cpu_features.cpp csrc/dirichlet_loss.cpp csrc/dropout.cpp csrc/dropout_linear.cpp
    csrc/edge_list.cpp csrc/kumaraswamy.cpp csrc/threads.cpp csrc/uncertainty.cpp csrc/weight_gradient.cpp)
  target_compile_features(${name} PRIVATE cxx_std_17)
  # -ffp-contract=off: see multiply_add in csrc/simd.h.
  # -Wno-psabi: vectors of doubles span two registers, and never cross the library's boundary.
  target_compile_options(${name} PRIVATE -O3 -ffp-contract=off -fno-math-errno -Wall -Wno-psabi ${ARGN})
  target_link_libraries(${name} PRIVATE OpenMP::OpenMP_CXX)
  set_target_properties(${name} PROPERTIES SUFFIX .so CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma -mbmi2)
  # GCC 12 warns about its own AVX-512 header.
  add_kernels(avx512 -mavx2 -mfma -mbmi2 -mavx512f -mavx512dq -mavx512bw -mavx512vl
    -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()
