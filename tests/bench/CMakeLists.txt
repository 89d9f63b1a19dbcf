foreach(name handshakes kernels link_threads swarm)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE muster_testing)
endforeach()
target_compile_options(kernels PRIVATE -fno-tree-vectorize -fno-tree-slp-vectorize -fno-trapping-math)

foreach(name first_barrier overlap)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE muster::muster)
endforeach()

add_executable(halves halves.c ${PROJECT_SOURCE_DIR}/client/cli/bench/bench_timer.c)
target_link_libraries(halves PRIVATE muster::muster muster_common_base)

add_executable(swing swing.c)
target_link_libraries(swing PRIVATE muster::muster muster_common_base)

add_library(lend_certificate MODULE lend_certificate.c)
target_link_libraries(lend_certificate PRIVATE PkgConfig::OPENSSL ${CMAKE_DL_LIBS})

# `muster bench` without the library, for the programs that put something else under it.
set(cli ${PROJECT_SOURCE_DIR}/client/cli/bench)
muster_test_library(bench SOURCES ${cli}/bench.c ${cli}/bench_command.c ${cli}/bench_timer.c no_device.c
            USES muster_client_include muster_common_config)
add_executable(bare bare.c)
target_link_libraries(bare PRIVATE muster_bench)

if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPENMPI QUIET IMPORTED_TARGET ompi-c)
endif()
if(OPENMPI_FOUND)
  add_executable(mpi-bench EXCLUDE_FROM_ALL mpi_backend.c)
  target_link_libraries(mpi-bench PRIVATE muster_bench PkgConfig::OPENMPI)
endif()

option(MUSTER_BENCH_GLOO "Build the benchmark on Gloo too, which needs C++" OFF)
if(MUSTER_BENCH_GLOO)
  enable_language(CXX)
  add_executable(gloo-bench gloo_backend.cc)
  set_target_properties(gloo-bench PROPERTIES COMPILE_OPTIONS -Wall)
  target_link_libraries(gloo-bench PRIVATE muster_bench gloo)
endif()
