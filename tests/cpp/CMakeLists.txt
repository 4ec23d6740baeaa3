option(HOPSTORE_GOOGLETEST "Use GoogleTest. Without it only the GPU's tests are built" ON)

if(HOPSTORE_GOOGLETEST)
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  # Downloaded only where it is not installed.
  FetchContent_Declare(googletest
    URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz
    FIND_PACKAGE_ARGS CONFIG NAMES GTest)
  FetchContent_MakeAvailable(googletest)
  set(test_main GTest::gtest_main)

  add_executable(hopstore_tests
    convert_test.cpp
    disk_test.cpp
    draws_test.cpp
    graph_test.cpp
    hosts_test.cpp
    ingest_test.cpp
    loader_test.cpp
    memory_test.cpp
    no_gpu_test.cpp
    parallel_test.cpp
    ranks_test.cpp
    sample_test.cpp
    sampler_test.cpp
    table_test.cpp)
  hopstore_warnings(hopstore_tests)
  target_compile_options(hopstore_tests PRIVATE -O0)  # They take longer to compile than to run.
  set_target_properties(hopstore_tests PROPERTIES
    UNITY_BUILD ${HOPSTORE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(hopstore_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(hopstore_tests PRIVATE hopstore GTest::gtest_main)

  add_test(NAME native COMMAND hopstore_tests --gtest_brief=1)
  # The suites that reach code with a vector form, or that takes huge pages.
  add_test(NAME portable COMMAND hopstore_tests --gtest_brief=1
    --gtest_filter=BufferPool.*:Convert.*:Disk.*:Graph.*:Region.*:Sample.*:Sampler.*:Table.*)
  set_tests_properties(portable PROPERTIES ENVIRONMENT "HOPSTORE_SIMD=0;HOPSTORE_HUGE_PAGES=0")
  set_tests_properties(native portable PROPERTIES TIMEOUT 900)
else()
  set(test_main hopstore_plain_main)
endif()

add_subdirectory(plain)
if(HOPSTORE_CUDA_BUILT OR TARGET hopstore_simulated)
  add_subdirectory(gpu)
endif()
