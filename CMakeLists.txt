cmake_minimum_required(VERSION 3.24)
project(pylenet LANGUAGES CXX)

set(PYLENET_X86_KERNELS avx2 avx512 CACHE STRING "The kernels to build for x86-64, besides portable")
set(PYLENET_PORTABLE_LANES 4 CACHE STRING "16 tests AVX-512's logic on any CPU")
set(PYLENET_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO if nvcc can")
set(PYLENET_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR WIN32)
  message(FATAL_ERROR "pylenet needs GCC 11 or Clang 14 or later, on Linux, macOS or WSL")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation could move AVX code into functions that every CPU runs.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi>")
if(PYLENET_SANITIZE)
  add_compile_options(-fsanitize=${PYLENET_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  file(GLOB bindings csrc/bindings/*.cpp)
  set_source_files_properties(${bindings} PROPERTIES COMPILE_OPTIONS -O0)  # they compile slowly
  add_link_options(-fsanitize=${PYLENET_SANITIZE})
endif()

# pylenet/_native.py computes the same hash, to notice an extension that is older than its source.
file(GLOB sources CONFIGURE_DEPENDS csrc/*/*.h csrc/*/*.cpp csrc/*/*.cuh csrc/*/*.cu)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source IN LISTS sources)
  file(SHA256 "${source}" hash)
  list(APPEND hashes ${hash})
endforeach()
list(SORT hashes)
string(SHA256 source_hash "${hashes}")

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

pybind11_add_module(_core NO_EXTRAS
  csrc/bindings/cpu.cpp csrc/cpu/dispatch.cpp csrc/cpu/engine.cpp csrc/cpu/team.cpp
  csrc/bindings/ops.cpp csrc/cpu/ops.cpp csrc/bindings/graph.cpp csrc/graph/graph.cpp)
target_link_libraries(_core PRIVATE Threads::Threads)
set_source_files_properties(csrc/bindings/cpu.cpp PROPERTIES COMPILE_DEFINITIONS
  "PYLENET_SOURCE_HASH=\"${source_hash}\";PYLENET_VERSION=\"${SKBUILD_PROJECT_VERSION}\";\
PYLENET_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")
install(TARGETS _core DESTINATION pylenet)

# Instruction-set flags go on these objects and nowhere else.
function(add_kernels isa lanes)
  add_library(${isa} OBJECT csrc/cpu/kernels.cpp)
  target_compile_definitions(${isa} PRIVATE PYLENET_ISA=${isa} PYLENET_LANES=${lanes})
  target_compile_options(${isa} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  target_link_libraries(_core PRIVATE ${isa})
  string(TOUPPER PYLENET_HAS_${isa} has)
  set_property(SOURCE csrc/cpu/dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${has})
endfunction()

add_kernels(portable ${PYLENET_PORTABLE_LANES})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  if(avx2 IN_LIST PYLENET_X86_KERNELS)
    add_kernels(avx2 8 -mavx2 -mfma -mprfchw)
  endif()
  if(avx512 IN_LIST PYLENET_X86_KERNELS)
    add_kernels(avx512 16 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mprfchw)
  endif()
endif()

# Machine code for Turing to Hopper, and PTX that the driver compiles for later GPUs.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()

if(PYLENET_CUDA STREQUAL "AUTO")
  # A toolkit that is too old, or that rejects this host compiler, must not fail the CPU build.
  set(PYLENET_CUDA OFF)
  find_program(nvcc NAMES $ENV{CUDACXX} nvcc NO_CMAKE_SYSTEM_PATH)
  if(nvcc)
    file(WRITE "${CMAKE_BINARY_DIR}/probe.cu"
      "#include <chrono>\n#include <string>\nstatic_assert(__CUDACC_VER_MAJOR__ >= 12);\nint main() {}\n")
    execute_process(COMMAND "${nvcc}" -std=c++20 -arch=sm_90 -ccbin "${CMAKE_CXX_COMPILER}" probe.cu
      WORKING_DIRECTORY "${CMAKE_BINARY_DIR}" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
    if(NOT failed)
      set(PYLENET_CUDA ON)
      set(CMAKE_CUDA_COMPILER "${nvcc}")
    endif()
  endif()
endif()
message(STATUS "pylenet's CUDA module: ${PYLENET_CUDA}")

if(PYLENET_CUDA)
  set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
  enable_language(CUDA)
  pybind11_add_module(_cuda NO_EXTRAS csrc/bindings/cuda.cpp csrc/cuda/engine.cu)
  set_target_properties(_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static)
  target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--threads=0>")
  set_source_files_properties(csrc/bindings/cuda.cpp PROPERTIES COMPILE_DEFINITIONS
    "PYLENET_SOURCE_HASH=\"${source_hash}\"")
  install(TARGETS _cuda DESTINATION pylenet)
endif()
