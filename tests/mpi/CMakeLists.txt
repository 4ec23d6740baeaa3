# The C example under a real MPI: three ranks on two hosts, which are names on this machine.
enable_language(C)
find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_FOUND OR NOT MPIEXEC_EXECUTABLE)
  add_test(NAME capi_mpi COMMAND ${CMAKE_COMMAND} -E echo "Skipped: needs mpicc and mpiexec.")
  set_tests_properties(capi_mpi PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

add_executable(mpi_ranks ${PROJECT_SOURCE_DIR}/examples/c/mpi_ranks.c)
target_link_libraries(mpi_ranks PRIVATE wholegraph MPI::MPI_C)
add_test(NAME capi_mpi COMMAND ${MPIEXEC_EXECUTABLE}
  -n 2 env HOPSTORE_HOST_ID=first $<TARGET_FILE:mpi_ranks> :
  -n 1 env HOPSTORE_HOST_ID=second $<TARGET_FILE:mpi_ranks>)
set(variables
  ASAN_OPTIONS=detect_leaks=0  # MPI's own.
  CUDA_VISIBLE_DEVICES=-1
  OMPI_ALLOW_RUN_AS_ROOT=1
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_btl=self,tcp
  OMPI_MCA_btl_tcp_if_include=lo
  OMPI_MCA_oob_tcp_if_include=lo
  OMPI_MCA_pml=ob1
  OMPI_MCA_rmaps_base_oversubscribe=1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
set_tests_properties(capi_mpi PROPERTIES
  TIMEOUT 120 ENVIRONMENT "${variables}" FAIL_REGULAR_EXPRESSION "on one host")
