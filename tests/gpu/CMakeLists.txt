# With stand-ins/ on LD_LIBRARY_PATH, they are found in the place of NVIDIA's libraries.
add_library(stand_in_driver SHARED stand_in_driver.c)
target_link_libraries(stand_in_driver PRIVATE muster_common_base Threads::Threads)
muster_test_library(net_driver SOURCES net_driver.c USES muster_common_base ${CMAKE_DL_LIBS})
foreach(target stand_in_nccl stand_in_nccl_with_tls)
  add_library(${target} SHARED stand_in_nccl.c)
  target_link_libraries(${target} PRIVATE muster_common_tensor muster_net_driver stand_in_driver)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
endforeach()
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(stand_in_driver stand_in_nccl PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-ins)
target_compile_definitions(stand_in_nccl_with_tls PRIVATE STAND_IN_HAS_TLS)
set_target_properties(stand_in_nccl_with_tls PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-ins/tls)

muster_test_library(gpu_rank SOURCES rank.c USES muster::muster muster_client_cuda_loader muster_common_tensor)
add_executable(gpu_cases cases.c)
target_link_libraries(gpu_cases PRIVATE muster_gpu_rank)
add_executable(gpu_timing timing.c ${PROJECT_SOURCE_DIR}/client/cli/bench/bench_timer.c)
target_link_libraries(gpu_timing PRIVATE muster_gpu_rank)

add_executable(net_cases net_cases.c)
add_library(net_cases_library MODULE net_cases.c)
set_target_properties(net_cases_library PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
foreach(target net_cases net_cases_library)
  target_link_libraries(${target} PRIVATE muster::muster muster_net_driver)
endforeach()

# NCCL does not install its network interface's headers. NCCL_SOURCE may name its source tree.
find_path(NCCL_NET_HEADERS net_v10.h HINTS ENV NCCL_SOURCE
          PATH_SUFFIXES plugins/net/example/nccl ext-net/example/nccl)
muster_test_library(net_declarations SOURCES net_declarations.c USES muster_common_base)
if(NCCL_NET_HEADERS)
  target_include_directories(muster_net_declarations SYSTEM PRIVATE ${NCCL_NET_HEADERS})
  target_compile_definitions(muster_net_declarations PRIVATE TEST_HAS_REAL_HEADERS)
endif()

find_path(CUDA_HEADERS cuda_runtime.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
find_path(NCCL_HEADERS nccl.h HINTS ${CUDA_HEADERS})
muster_test_library(gpu_declarations SOURCES declarations.c USES muster_common_base)
if(CUDA_HEADERS AND NCCL_HEADERS)
  target_include_directories(muster_gpu_declarations SYSTEM PRIVATE ${CUDA_HEADERS} ${NCCL_HEADERS})
  target_compile_definitions(muster_gpu_declarations PRIVATE TEST_HAS_REAL_HEADERS)
else()
  message(STATUS "There is no cuda.h or no nccl.h to compare our declarations with")
endif()
