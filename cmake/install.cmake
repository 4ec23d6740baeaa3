# Installs the C++ library so that find_package(hopstore) gives hopstore::hopstore.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/hopstore)
install(TARGETS hopstore EXPORT hopstore-targets)
install(DIRECTORY include/hopstore DESTINATION include)
install(EXPORT hopstore-targets NAMESPACE hopstore:: DESTINATION ${config_dir})
write_basic_package_version_file(hopstore-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/hopstore-config.cmake.in hopstore-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/hopstore-config.cmake
              ${PROJECT_BINARY_DIR}/hopstore-config-version.cmake
        DESTINATION ${config_dir})

# And the C API, so that find_package(wholegraph) gives wholegraph::wholegraph. It needs no other
# package. Its version is that of the WholeGraph release whose interface it has.
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/wholegraph)
install(TARGETS wholegraph EXPORT wholegraph-targets)
install(DIRECTORY include/wholememory DESTINATION include)
install(EXPORT wholegraph-targets NAMESPACE wholegraph:: DESTINATION ${config_dir})
write_basic_package_version_file(wholegraph-config-version.cmake VERSION 26.10.0
                                 COMPATIBILITY AnyNewerVersion)
install(FILES cmake/wholegraph-config.cmake ${PROJECT_BINARY_DIR}/wholegraph-config-version.cmake
        DESTINATION ${config_dir})
