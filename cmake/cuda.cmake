# Gives the target `hopstore` its GPU backend: the real one if nvcc is there, and else a stub.
include(CheckLanguage)

if(NOT DEFINED HOPSTORE_CUDA)
  set(HOPSTORE_CUDA "$ENV{HOPSTORE_CUDA}")
endif()
string(TOUPPER "${HOPSTORE_CUDA}" wanted)
if(wanted STREQUAL "")
  set(wanted AUTO)
elseif(NOT wanted MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "Expected HOPSTORE_CUDA to be AUTO, ON or OFF, got ${HOPSTORE_CUDA}.")
endif()

# It looks beyond the PATH. The tests' simulator needs its headers even without the backend.
find_package(CUDAToolkit 12 QUIET)

set(HOPSTORE_CUDA_BUILT OFF)
if(NOT wanted STREQUAL OFF)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND NOT DEFINED ENV{CUDACXX})
    set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  if(CUDAToolkit_FOUND)
    check_language(CUDA)
  endif()
  if(CUDAToolkit_FOUND AND CMAKE_CUDA_COMPILER)
    set(HOPSTORE_CUDA_BUILT ON)
  elseif(wanted STREQUAL ON)
    message(FATAL_ERROR "HOPSTORE_CUDA is ON, but no working nvcc of CUDA 12 or later was found.")
  elseif(CUDAToolkit_FOUND)
    message(WARNING "The nvcc that was found cannot compile, so this build has no CUDA backend.")
  endif()
endif()
message(STATUS "hopstore's CUDA backend: ${HOPSTORE_CUDA_BUILT}")

# These are also plain C++, in which form the stub and the simulator build them.
set(HOPSTORE_KERNEL_SOURCES
  aggregate.cu csc.cu hop.cu ids.cu move_rows.cu relabel.cu subgraph.cu update.cu)
list(TRANSFORM HOPSTORE_KERNEL_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/kernels/cuda/)
set(HOPSTORE_RUNTIME_SOURCES gpu_mosaic.cpp gpu_query.cpp gpu_runtime.cpp)
list(TRANSFORM HOPSTORE_RUNTIME_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/memory/)
target_sources(hopstore PRIVATE ${HOPSTORE_KERNEL_SOURCES})

if(HOPSTORE_CUDA_BUILT)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
  # CMake 3.25.1, which Debian 12 has, does not know the flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set_target_properties(hopstore PROPERTIES
    CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY None)
  target_sources(hopstore PRIVATE ${HOPSTORE_RUNTIME_SOURCES} src/kernels/cuda/primitives.cu)
  target_compile_options(hopstore PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)
  # The static runtime opens the driver when it is first called, so none is needed to load it.
  target_link_libraries(hopstore PRIVATE CUDA::cudart_static)
else()
  set_source_files_properties(${HOPSTORE_KERNEL_SOURCES} PROPERTIES LANGUAGE CXX)
  target_sources(hopstore PRIVATE src/kernels/cuda/no_cuda.cpp src/memory/no_gpu_query.cpp)
endif()
