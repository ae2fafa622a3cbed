cmake_minimum_required(VERSION 3.18)
project(tercel LANGUAGES CXX)

option(TERCEL_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(native)
add_compile_options(-Wall -Wextra $<$<BOOL:${TERCEL_WERROR}>:-Werror>)

file(GLOB host_sources CONFIGURE_DEPENDS native/plugin/*.cc native/runtime/*.cc)
file(GLOB kernel_sources CONFIGURE_DEPENDS native/kernels/*.cc)

add_library(tercel SHARED ${host_sources})
find_package(Threads REQUIRED)
target_link_libraries(tercel PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(tercel PROPERTIES SUFFIX ".so")
if(NOT APPLE)
  # Workers and fork handlers outlive the last delegate, so the code must stay mapped.
  target_link_options(tercel PRIVATE "LINKER:-z,nodelete")
  target_link_options(tercel PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/native/plugin/exports.map")
endif()

# The same kernel sources, compiled once for each instruction set into a namespace of that name.
function(add_kernels isa)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  string(TOUPPER ${isa} upper_isa)
  target_compile_definitions(kernels_${isa} PRIVATE TERCEL_ISA=${isa} TERCEL_ISA_${upper_isa})
  # Without contraction, a multiply and an add fuse only where a kernel says so, and rounding is predictable.
  target_compile_options(kernels_${isa} PRIVATE -O2 -ffp-contract=off -fwrapv -fno-math-errno
                                                -fno-strict-aliasing -fno-exceptions -fopenmp-simd ${ARGN})
  target_compile_definitions(tercel PRIVATE TERCEL_HAS_${upper_isa})
  target_link_libraries(tercel PRIVATE kernels_${isa})
endfunction()

add_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()

install(TARGETS tercel LIBRARY DESTINATION tercel)
