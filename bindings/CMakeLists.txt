find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS
  array.cpp comm.cpp disk.cpp embedding.cpp engines.cpp files.cpp gpu.cpp graph.cpp hosts.cpp
  ingest.cpp loader.cpp module.cpp region.cpp relay.cpp sample.cpp sharding.cpp table.cpp
  wholegraph.cpp)
hopstore_warnings(_core)
set_target_properties(_core PROPERTIES UNITY_BUILD ${HOPSTORE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE hopstore)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _core LIBRARY DESTINATION hopstore COMPONENT python)
target_compile_definitions(_core PRIVATE HOPSTORE_VERSION="${PROJECT_VERSION}")
