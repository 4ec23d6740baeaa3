cmake_minimum_required(VERSION 3.24)
project(wholegraph_example LANGUAGES C)

find_package(wholegraph REQUIRED)
add_executable(two_ranks two_ranks.c)
set_target_properties(two_ranks PROPERTIES C_STANDARD 11)
target_link_libraries(two_ranks PRIVATE wholegraph::wholegraph)

find_package(MPI QUIET COMPONENTS C)
if(MPI_FOUND)
  add_executable(mpi_ranks mpi_ranks.c)
  set_target_properties(mpi_ranks PROPERTIES C_STANDARD 11)
  target_link_libraries(mpi_ranks PRIVATE wholegraph::wholegraph MPI::MPI_C)
endif()
