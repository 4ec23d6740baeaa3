set(runtime
  address_space.cpp
  controls.cpp
  driver_memory.cpp
  machine.cpp
  runtime_devices.cpp
  runtime_memory.cpp
  runtime_streams.cpp
  scheduler.cpp)

# The library with its kernels as plain C++ and the simulator in place of the CUDA runtime.
add_library(hopstore_simulated STATIC
  $<TARGET_OBJECTS:hopstore_objects>
  ${HOPSTORE_KERNEL_SOURCES}
  ${HOPSTORE_RUNTIME_SOURCES}
  ${runtime}
  access_check.cpp
  launch.cpp)
hopstore_warnings(hopstore_simulated)
set_source_files_properties(${HOPSTORE_KERNEL_SOURCES} PROPERTIES LANGUAGE CXX)
set_target_properties(hopstore_simulated PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden)
target_compile_definitions(hopstore_simulated PRIVATE THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
target_include_directories(hopstore_simulated
  PUBLIC ${PROJECT_SOURCE_DIR}/include
  PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(hopstore_simulated SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
# CUDA 13 moved Thrust to a folder of its own.
foreach(folder IN LISTS CUDAToolkit_INCLUDE_DIRS)
  if(EXISTS ${folder}/cccl)
    target_include_directories(hopstore_simulated SYSTEM PRIVATE ${folder}/cccl)
  endif()
endforeach()
target_link_libraries(hopstore_simulated PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

set_target_properties(hopstore_simulated PROPERTIES
  UNITY_BUILD ${HOPSTORE_UNITY} UNITY_BUILD_MODE GROUP)
set_source_files_properties(${runtime} PROPERTIES UNITY_GROUP runtime)

# Thrust's sort binds references to null.
set_source_files_properties(launch.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=undefined)

# Routes each access of a kernel through access_check.cpp.
if(HOPSTORE_SANITIZE MATCHES "address" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(${HOPSTORE_KERNEL_SOURCES} PROPERTIES
    COMPILE_OPTIONS --param=asan-instrumentation-with-call-threshold=0)
  set_source_files_properties(access_check.cpp PROPERTIES
    COMPILE_OPTIONS "-O2;-fno-sanitize=all"
    COMPILE_DEFINITIONS SIMULATOR_CHECKS_ACCESSES)
  target_compile_definitions(hopstore_simulated INTERFACE SIMULATOR_CHECKS_ACCESSES)
  target_link_options(hopstore_simulated INTERFACE LINKER:--wrap=memcpy)
  foreach(size 1 2 4 8 16 N)
    target_link_options(hopstore_simulated INTERFACE
      LINKER:--wrap=__asan_load${size},--wrap=__asan_store${size})
  endforeach()
endif()

# The Python module again, as simulated/_core.
if(TARGET _core)
  add_library(_core_simulated MODULE $<TARGET_OBJECTS:_core>)
  get_target_property(suffix _core SUFFIX)
  get_target_property(libraries _core LINK_LIBRARIES)
  list(FILTER libraries INCLUDE REGEX "^nanobind")
  set_target_properties(_core_simulated PROPERTIES
    OUTPUT_NAME _core
    PREFIX ""
    SUFFIX ${suffix}
    LINKER_LANGUAGE CXX
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulated
    LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_libraries(_core_simulated PRIVATE
    ${libraries} $<LINK_LIBRARY:WHOLE_ARCHIVE,hopstore_simulated>)
  target_link_options(_core_simulated PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

  # And beside it simulated/libmock_nccl.so.
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(NCCL_INCLUDE_DIR)
    add_library(mock_nccl MODULE mock_nccl.cpp)
    hopstore_warnings(mock_nccl)
    target_compile_options(mock_nccl PRIVATE -O0)
    target_include_directories(mock_nccl PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_include_directories(mock_nccl SYSTEM PRIVATE
      ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
    set_target_properties(mock_nccl PROPERTIES
      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulated)
    add_dependencies(_core_simulated mock_nccl)
  endif()
endif()
