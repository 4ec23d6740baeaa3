# libwholegraph.so: WholeGraph's C API, with all that it needs of hopstore inside.

# All that is the same with CUDA, without it, and on the tests' simulator.
set(WHOLEGRAPH_SOURCES
  communicator.cpp descriptions.cpp embedding.cpp env.cpp memory.cpp ops.cpp tensor.cpp)
list(TRANSFORM WHOLEGRAPH_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/capi/)
add_library(wholegraph_objects OBJECT ${WHOLEGRAPH_SOURCES})
hopstore_warnings(wholegraph_objects)
set_target_properties(wholegraph_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON UNITY_BUILD ${HOPSTORE_UNITY})
target_include_directories(wholegraph_objects PRIVATE include src)

add_library(wholegraph SHARED $<TARGET_OBJECTS:wholegraph_objects>)
add_library(wholegraph::wholegraph ALIAS wholegraph)
hopstore_warnings(wholegraph)
target_include_directories(wholegraph
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src)
target_link_libraries(wholegraph PRIVATE hopstore)
# It is never unloaded, since the threads of hopstore's pool run its code.
target_link_options(wholegraph PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/wholegraph.map LINKER:-z,nodelete)
set_target_properties(wholegraph PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/wholegraph.map)

if(HOPSTORE_CUDA_BUILT)
  target_sources(wholegraph PRIVATE src/capi/device_prop.cpp)
  target_link_libraries(wholegraph PRIVATE CUDA::cudart_static)
else()
  target_sources(wholegraph PRIVATE src/capi/no_device_prop.cpp)
endif()
