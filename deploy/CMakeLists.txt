# Both descriptions find the prefix from where they lie, so an installed tree may be moved.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH prefix_to_lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
configure_file(muster.pc.in muster.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/muster.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT development)

include(CMakePackageConfigHelpers)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/muster)
write_basic_package_version_file(muster-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT muster NAMESPACE muster:: FILE muster-targets.cmake DESTINATION ${package_directory}
        COMPONENT development)
install(FILES muster-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/muster-config-version.cmake
        DESTINATION ${package_directory} COMPONENT development)

install(FILES slurm/train.sbatch DESTINATION ${CMAKE_INSTALL_DATADIR}/muster/examples
        COMPONENT examples)

if(MUSTER_DEBIAN)
  add_subdirectory(debian)
endif()
