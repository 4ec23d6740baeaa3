# These take longer to compile than to run, and most of that goes to GoogleTest's headers. So they
# are not optimised, and a target's files are compiled as one.
function(hopstore_gpu_test_options target)
  hopstore_warnings(${target})
  target_compile_options(${target} PRIVATE -O0)
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE ${test_main})
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cpp
    UNITY_BUILD ${HOPSTORE_UNITY}
    UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# Compiled once for both backends.
add_library(hopstore_gpu_suite OBJECT
  access_test.cpp
  convert_test.cpp
  fixture.cpp
  graph_test.cpp
  internals_test.cpp
  learning_test.cpp
  loader_test.cpp
  peers_test.cpp
  placement_test.cpp
  sample_test.cpp
  sampler_test.cpp
  small_test.cpp
  wholegraph_test.cpp)
hopstore_gpu_test_options(hopstore_gpu_suite)

if(HOPSTORE_CUDA_BUILT)
  add_executable(hopstore_gpu_tests real_gpu.cpp)
  hopstore_gpu_test_options(hopstore_gpu_tests)
  target_link_libraries(hopstore_gpu_tests PRIVATE hopstore_gpu_suite hopstore)
  add_test(NAME gpu COMMAND hopstore_gpu_tests)
  set_tests_properties(gpu PROPERTIES
    TIMEOUT 900
    SKIP_REGULAR_EXPRESSION "\\[  PASSED  \\] 0 tests.\n\\[  SKIPPED \\]")
else()
  # Never built. It gives clang-tidy a command for the file.
  add_library(hopstore_real_gpu OBJECT EXCLUDE_FROM_ALL real_gpu.cpp)
  hopstore_gpu_test_options(hopstore_real_gpu)
endif()

if(TARGET hopstore_simulated)
  add_executable(hopstore_simulated_tests
    simulated/absence_test.cpp
    simulated/devices_test.cpp
    simulated/resources_test.cpp
    simulated/simulator_test.cpp
    simulated/support.cpp)
  hopstore_gpu_test_options(hopstore_simulated_tests)
  target_link_libraries(hopstore_simulated_tests PRIVATE hopstore_gpu_suite hopstore_simulated)

  # The simulator's own tests do not depend on the order, so they run once.
  foreach(order forward shuffled threaded)
    set(filter $<IF:$<STREQUAL:${order},forward>,*,-Simulated*>)
    add_test(NAME simulated_${order}
             COMMAND hopstore_simulated_tests --gtest_brief=1 --gtest_filter=${filter})
    set_tests_properties(simulated_${order} PROPERTIES
      TIMEOUT 900
      ENVIRONMENT HOPSTORE_SIMULATOR_ORDER=${order})
  endforeach()
endif()
