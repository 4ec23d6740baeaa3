cmake_minimum_required(VERSION 3.25)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(hopstore VERSION ${version} LANGUAGES CXX)

option(HOPSTORE_PYTHON "Build the Python module" OFF)
option(HOPSTORE_TESTS "Build the C++ tests" OFF)
option(HOPSTORE_UNITY "Compile files in groups, since most of the time goes to headers" ON)
option(HOPSTORE_WERROR "Treat warnings as errors" OFF)
set(HOPSTORE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(HOPSTORE_SANITIZE)
  # The three that are left out take a third of the build, and ASan finds most of what they would.
  set(flags -fsanitize=${HOPSTORE_SANITIZE} -fno-sanitize=null,object-size,vptr
      -fno-sanitize-recover=all -g1 -fno-omit-frame-pointer)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
  add_link_options(-fsanitize=${HOPSTORE_SANITIZE})
endif()

# A fused multiply-add would round the floats that decide a pick differently on each backend.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off> $<$<COMPILE_LANGUAGE:CUDA>:-fmad=false>)

function(hopstore_warnings target)
  set(strict $<BOOL:${HOPSTORE_WERROR}>)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;$<${strict}:-Werror>>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=cross-execution-space-call;$<${strict}:-Werror=all-warnings>>")
endfunction()

find_package(Threads REQUIRED)

# All that is the same with CUDA, without it, and on the tests' simulator.
add_library(hopstore_objects OBJECT
  src/core/array.cpp
  src/core/descriptor.cpp
  src/core/device.cpp
  src/core/dtype.cpp
  src/core/machine.cpp
  src/core/parallel.cpp
  src/memory/buffer_pool.cpp
  src/memory/gpu_queue.cpp
  src/memory/pages.cpp
  src/memory/region.cpp
  src/memory/shared_file.cpp
  src/memory/shared_gpu.cpp
  src/memory/system.cpp
  src/kernels/cpu/aggregate.cpp
  src/kernels/cpu/bitmap_index.cpp
  src/kernels/cpu/convert_run.cpp
  src/kernels/cpu/hash_index.cpp
  src/kernels/cpu/hop.cpp
  src/kernels/cpu/move_rows.cpp
  src/kernels/cpu/relabel.cpp
  src/kernels/cpu/row_copier.cpp
  src/kernels/cpu/subgraph.cpp
  src/kernels/cpu/tree_index.cpp
  src/kernels/cpu/update.cpp
  src/disk/disk_rows.cpp
  src/disk/file_reader.cpp
  src/disk/read_queue.cpp
  src/disk/row_cache.cpp
  src/comm/attendance.cpp
  src/comm/comm.cpp
  src/comm/engines.cpp
  src/comm/failure.cpp
  src/comm/hosts.cpp
  src/comm/launch.cpp
  src/comm/library.cpp
  src/comm/link.cpp
  src/comm/mesh.cpp
  src/comm/mpi_library.cpp
  src/comm/mpi_transport.cpp
  src/comm/mpi_world.cpp
  src/comm/nccl_library.cpp
  src/comm/nccl_transport.cpp
  src/comm/post.cpp
  src/comm/rendezvous.cpp
  src/comm/socket.cpp
  src/table/access.cpp
  src/table/aggregate.cpp
  src/table/checked_access.cpp
  src/table/files.cpp
  src/table/gpu_ids.cpp
  src/table/ids.cpp
  src/table/on_disk.cpp
  src/table/peers.cpp
  src/table/placement.cpp
  src/table/remote_access.cpp
  src/table/remote_aggregate.cpp
  src/table/remote_cache.cpp
  src/table/remote_gather.cpp
  src/table/routing.cpp
  src/table/same_files.cpp
  src/table/sharding.cpp
  src/table/spread.cpp
  src/table/table.cpp
  src/table/transfer.cpp
  src/graph/build.cpp
  src/graph/compress.cpp
  src/graph/gpu_build.cpp
  src/graph/graph.cpp
  src/graph/host_graph.cpp
  src/graph/likeliest.cpp
  src/graph/pieces.cpp
  src/graph/sharding.cpp
  src/graph/spread.cpp
  src/graph/times.cpp
  src/graph/values.cpp
  src/graph/weights.cpp
  src/sample/asking.cpp
  src/sample/cpu_sampler.cpp
  src/sample/gpu_sampler.cpp
  src/sample/hops.cpp
  src/sample/links.cpp
  src/sample/lists.cpp
  src/sample/masses.cpp
  src/sample/negatives.cpp
  src/sample/node_pool.cpp
  src/sample/question.cpp
  src/sample/sample.cpp
  src/sample/sampler.cpp
  src/embedding/first_values.cpp
  src/embedding/step.cpp
  src/loader/batch.cpp
  src/loader/cpu_draft.cpp
  src/loader/gpu_draft.cpp
  src/loader/order.cpp
  src/loader/pipeline.cpp
  src/loader/rounds.cpp
  src/ingest/allowance.cpp
  src/ingest/edge_sorter.cpp
  src/ingest/id_map.cpp
  src/ingest/plain_text.cpp
  src/ingest/scratch_file.cpp
  src/ingest/spill.cpp
  src/wholegraph/embedding.cpp
  src/wholegraph/embedding_cache.cpp
  src/wholegraph/files.cpp
  src/wholegraph/memory.cpp
  src/wholegraph/remote_picks.cpp
  src/wholegraph/sample.cpp
  src/wholegraph/self_loops.cpp
  src/wholegraph/test_values.cpp
  src/wholegraph/unique.cpp)
hopstore_warnings(hopstore_objects)
set_target_properties(hopstore_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON UNITY_BUILD ${HOPSTORE_UNITY} UNITY_BUILD_MODE GROUP)
target_include_directories(hopstore_objects PRIVATE include src)

# The files of a group must not share a private name. Hot loops stay alone, as they were tuned.
function(hopstore_group name pattern)
  get_target_property(sources hopstore_objects SOURCES)
  list(FILTER sources INCLUDE REGEX "^src/(${pattern})")
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()
hopstore_group(core "core/|comm/")
hopstore_group(memory "memory/|disk/")
hopstore_group(table "table/")
hopstore_group(graph "graph/[g-z]|wholegraph/")
hopstore_group(sample "sample/[abd-z]")
hopstore_group(loader "loader/|embedding/")
hopstore_group(ingest "ingest/")

# Or a square root is not vectorised.
set_source_files_properties(src/kernels/cpu/update.cpp PROPERTIES COMPILE_OPTIONS -fno-math-errno)

add_library(hopstore $<TARGET_OBJECTS:hopstore_objects>)
add_library(hopstore::hopstore ALIAS hopstore)
hopstore_warnings(hopstore)
set_target_properties(hopstore PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(hopstore PUBLIC cxx_std_20)
target_include_directories(hopstore
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src)
target_link_libraries(hopstore PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(src/memory/system.cpp PROPERTIES COMPILE_DEFINITIONS
  "HOPSTORE_VERSION=\"${PROJECT_VERSION}\";HOPSTORE_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")

include(cmake/cuda.cmake)
include(cmake/wholegraph.cmake)
include(cmake/install.cmake)

if(HOPSTORE_PYTHON)
  add_subdirectory(bindings)
endif()

if(CUDAToolkit_FOUND AND EXISTS ${PROJECT_SOURCE_DIR}/tests/simulator/CMakeLists.txt)
  add_subdirectory(tests/simulator EXCLUDE_FROM_ALL)
endif()

if(HOPSTORE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/capi)
  add_subdirectory(tests/mpi)
  if(TARGET _core_simulated)
    set_target_properties(_core_simulated PROPERTIES EXCLUDE_FROM_ALL OFF)
  endif()
endif()
