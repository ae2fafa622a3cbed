cmake_minimum_required(VERSION 3.18)
project(tercel LANGUAGES CXX)

option(TERCEL_WERROR "Treat warnings as errors" OFF)
option(TERCEL_SANITIZE "Build for AddressSanitizer and UBSan, with fewer instruction sets" OFF)
option(TERCEL_EVEX_VNNI "Encode the kernels for AVX-VNNI so that they run on AVX-512 VNNI, for tests" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(native)
add_compile_options(-Wall -Wextra $<$<BOOL:${TERCEL_WERROR}>:-Werror>)
set(kernel_optimization -O2)
if(TERCEL_SANITIZE)
  set(kernel_optimization -O0)  # optimizing instrumented kernels takes minutes
  add_compile_options(-O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
  add_compile_definitions(TERCEL_SANITIZE)
endif()

file(GLOB runtime_sources CONFIGURE_DEPENDS native/runtime/*.cc native/opencl/*.cc)
file(GLOB plugin_sources CONFIGURE_DEPENDS native/base/*.cc native/program/*.cc native/options/*.cc
                                           native/tflite/*.cc native/python/*.cc native/plugin/*.cc)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS native/kernels/*.cc)
list(FILTER kernel_sources EXCLUDE REGEX "/kernels/extensions/[^/]*$")

# A target, which always runs, so that the script alone knows the files.
set(source_digest ${PROJECT_BINARY_DIR}/source_digest.cc)
add_custom_target(digest BYPRODUCTS ${source_digest} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${source_digest} -P cmake/source_digest.cmake)

add_library(tercel SHARED ${runtime_sources} ${plugin_sources} ${source_digest})
add_dependencies(tercel digest)
# Most of the time to compile the plugin goes into the standard library, so its files share one copy.
set_source_files_properties(${plugin_sources} PROPERTIES UNITY_GROUP plugin)
set_target_properties(tercel PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
find_package(Threads REQUIRED)
target_link_libraries(tercel PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(tercel PROPERTIES SUFFIX ".so")
if(NOT APPLE)
  # Workers and fork handlers outlive the last delegate, so the code must stay mapped.
  target_link_options(tercel PRIVATE "LINKER:-z,nodelete")
  target_link_options(tercel PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/native/plugin/exports.map")
endif()

# Compiles sources into the namespace `name`, with the SIMD wrapper and the stages of `base`.
function(add_variant name base sources)
  add_library(kernels_${name} OBJECT ${sources})
  string(TOUPPER ${base} simd)
  target_compile_definitions(kernels_${name} PRIVATE TERCEL_ISA=${name} TERCEL_BASE_ISA=${base} TERCEL_ISA_${simd})
  # Without contraction, a multiply and an add fuse only where a kernel says so, and rounding is predictable.
  target_compile_options(kernels_${name} PRIVATE ${kernel_optimization} -ffp-contract=off -fwrapv -fno-math-errno
                                                 -fno-strict-aliasing -fno-exceptions -fopenmp-simd ${ARGN})
  # A loop marked omp simd is still right where the instruction set has no vector form of it.
  target_compile_options(kernels_${name} PRIVATE $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
  target_link_libraries(tercel PRIVATE kernels_${name})
endfunction()

# The same kernel sources, once for each instruction set.
function(add_kernels isa)
  add_variant(${isa} ${isa} "${kernel_sources}" ${ARGN})
endfunction()

# The compiler knows the target, where CMAKE_SYSTEM_PROCESSOR names a 64-bit kernel under a 32-bit system.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" TERCEL_X86_64)
check_cxx_symbol_exists(__aarch64__ "" TERCEL_ARM64)
check_cxx_symbol_exists(__arm__ "" TERCEL_ARM32)

set(gemm_bytes native/kernels/extensions/gemm_bytes.cc)
if(TERCEL_X86_64)
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles("int main() { asm(\"{vex} vpdpbusd %ymm0, %ymm0, %ymm0\"); }" TERCEL_HAS_VEX_VNNI)
  if(TERCEL_EVEX_VNNI OR NOT TERCEL_HAS_VEX_VNNI)
    set_property(SOURCE ${gemm_bytes} native/kernels/products/panel_fused.cc native/runtime/isa.cc
                 APPEND PROPERTY COMPILE_DEFINITIONS TERCEL_EVEX_VNNI)
  endif()
  add_kernels(portable)
  add_kernels(avx2 -mavx2 -mfma)
  # With one region, GCC does not shuffle the sums of these between loops. Those of floats it would shuffle more.
  set(is_gcc_avx2 $<AND:$<CXX_COMPILER_ID:GNU>,$<STREQUAL:$<TARGET_PROPERTY:NAME>,kernels_avx2>>)
  set_property(SOURCE native/kernels/products/panel_integer.cc native/kernels/products/panel_fused.cc
                      native/kernels/layers/depthwise_strips.cc
               APPEND PROPERTY COMPILE_OPTIONS $<${is_gcc_avx2}:-fira-region=one>)
  add_variant(vnni_stand_in portable ${gemm_bytes})
  if(NOT TERCEL_SANITIZE)
    set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    add_kernels(sse4 -msse4.1)
    add_kernels(avx512 ${avx512})
    add_variant(vnni avx512 ${gemm_bytes} ${avx512} -mavx512vnni)
    add_variant(avx_vnni avx2 ${gemm_bytes} -mavx2 -mfma)
  endif()
elseif(TERCEL_ARM64)
  add_kernels(neon)
  add_variant(dotprod neon ${gemm_bytes} -march=armv8.2-a+dotprod)
  add_variant(i8mm neon ${gemm_bytes} -march=armv8.2-a+dotprod+i8mm)
  add_variant(fp16 neon native/kernels/extensions/gemm_half.cc -march=armv8.2-a+fp16)
elseif(TERCEL_ARM32)
  add_kernels(portable)
  # GCC uses NEON for float vectors only if told that denormals do not matter. The rest of that flag is undone.
  set(gcc_neon -funsafe-math-optimizations -fno-associative-math -fno-reciprocal-math -fsigned-zeros)
  add_kernels(neon -march=armv7-a -mfpu=neon "$<$<CXX_COMPILER_ID:GNU>:${gcc_neon}>")
else()
  add_kernels(portable)
endif()

# LiteRT looks for this name in a folder that it is given. delegate/tercel/litert/ says how it is used.
add_library(LiteRtGpuAccelerator MODULE native/litert/accelerator.cc)
set_target_properties(LiteRtGpuAccelerator PROPERTIES SUFFIX ".so")

install(TARGETS tercel LIBRARY DESTINATION tercel)
install(TARGETS LiteRtGpuAccelerator LIBRARY DESTINATION tercel/litert)
install(FILES native/include/tercel.h DESTINATION tercel/include)
