# One Debian package for each install component.
if(NOT CMAKE_INSTALL_PREFIX STREQUAL /usr OR CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "MUSTER_DEBIAN needs CMake 3.20 and the prefix /usr. "
                      "Run deploy/build-packages.sh.")
endif()

foreach(role scheduler server)
  install(FILES ../systemd/musterd-${role}.service DESTINATION lib/systemd/system
          COMPONENT programs)
  install(FILES ../systemd/musterd-${role}.default DESTINATION /etc/default
          RENAME musterd-${role} COMPONENT programs)
  install(DIRECTORY DESTINATION /etc/muster/${role} COMPONENT programs)
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC COMPONENT programs)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_MAINTAINER "The Muster project")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(here ${CMAKE_CURRENT_SOURCE_DIR})

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libmuster1)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The shared library, with which a program joins a job.")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_CONTROL_EXTRA ${here}/triggers)

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libmuster-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "Headers, and the files for pkg-config and CMake.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS "libmuster1 (= ${PROJECT_VERSION}), libc6-dev")

set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME muster)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The muster command, the musterd daemon and its systemd units.")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_DEPENDS "libmuster1 (= ${PROJECT_VERSION}), passwd")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA
    ${here}/conffiles ${here}/postinst ${here}/postrm ${here}/prerm)

set(CPACK_DEBIAN_EXAMPLES_PACKAGE_NAME muster-examples)
set(CPACK_DEBIAN_EXAMPLES_PACKAGE_SECTION net)
set(CPACK_DEBIAN_EXAMPLES_DESCRIPTION "Example programs, their sources, and a Slurm batch script.")
set(CPACK_DEBIAN_EXAMPLES_PACKAGE_DEPENDS "libmuster1 (>= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_EXAMPLES_PACKAGE_RECOMMENDS "muster, dataset-fashion-mnist")

include(CPack)
