include(${CMAKE_CURRENT_LIST_DIR}/wholegraph-targets.cmake)
