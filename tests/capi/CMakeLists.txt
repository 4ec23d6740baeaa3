# The suite takes longer to compile than to run, so it is one file, not optimised, for all backends.
set(suite
  main.cpp descriptions_test.cpp embedding_test.cpp files_test.cpp memory_test.cpp ops_test.cpp
  pointers_test.cpp ranks_test.cpp support.cpp)

function(hopstore_capi_test_options target)
  hopstore_warnings(${target})
  target_compile_options(${target} PRIVATE -O0)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
endfunction()

add_library(hopstore_capi_suite OBJECT ${suite})
hopstore_capi_test_options(hopstore_capi_suite)
set_target_properties(hopstore_capi_suite PROPERTIES UNITY_BUILD ${HOPSTORE_UNITY} UNITY_BUILD_BATCH_SIZE 0)

# Like any program, it has a CUDA runtime of its own beside the library's.
add_executable(hopstore_capi_tests gpu.cpp)
hopstore_capi_test_options(hopstore_capi_tests)
target_link_libraries(hopstore_capi_tests PRIVATE hopstore_capi_suite wholegraph)
add_test(NAME capi COMMAND hopstore_capi_tests)
set_tests_properties(capi PROPERTIES
  TIMEOUT 900
  ENVIRONMENT_MODIFICATION "CUDA_VISIBLE_DEVICES=set:-1;HOPSTORE_REQUIRE_GPU=unset:")

if(HOPSTORE_CUDA_BUILT)
  target_compile_definitions(hopstore_capi_tests PRIVATE WITH_CUDA)
  target_link_libraries(hopstore_capi_tests PRIVATE CUDA::cudart_static)
  add_test(NAME capi_gpu COMMAND hopstore_capi_tests --gpu)
  set_tests_properties(capi_gpu PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
endif()

if(TARGET hopstore_simulated)
  add_executable(hopstore_capi_simulated_tests gpu.cpp ${PROJECT_SOURCE_DIR}/src/capi/device_prop.cpp)
  hopstore_capi_test_options(hopstore_capi_simulated_tests)
  target_compile_definitions(hopstore_capi_simulated_tests PRIVATE WITH_CUDA)
  target_link_libraries(hopstore_capi_simulated_tests PRIVATE
    hopstore_capi_suite wholegraph_objects hopstore_simulated)
  add_test(NAME capi_simulated COMMAND hopstore_capi_simulated_tests)
  set_tests_properties(capi_simulated PROPERTIES TIMEOUT 900 ENVIRONMENT HOPSTORE_REQUIRE_GPU=1)
endif()

add_test(NAME capi_interface COMMAND ${CMAKE_COMMAND}
  -DCOMPILER=${CMAKE_CXX_COMPILER} -DNM=${CMAKE_NM} -DINCLUDE=${PROJECT_SOURCE_DIR}/include
  -DLIBRARY=$<TARGET_FILE:wholegraph> -P ${CMAKE_CURRENT_SOURCE_DIR}/interface.cmake)

# These hosts are names on the loopback. Leaks are not looked for, since MPI has its own.
find_program(HOPSTORE_MPIEXEC mpiexec)
if(HOPSTORE_MPIEXEC)
  set(open_mpi
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo)
  foreach(hosts 0010 01)
    string(LENGTH ${hosts} ranks)
    add_test(NAME capi_hosts_${hosts}
      COMMAND ${HOPSTORE_MPIEXEC} -n ${ranks} $<TARGET_FILE:hopstore_capi_tests> --hosts ${hosts})
    set_tests_properties(capi_hosts_${hosts} PROPERTIES
      TIMEOUT 300
      ENVIRONMENT "${open_mpi};ASAN_OPTIONS=detect_leaks=0"
      ENVIRONMENT_MODIFICATION "CUDA_VISIBLE_DEVICES=set:-1;HOPSTORE_REQUIRE_GPU=unset:")
  endforeach()
endif()
