muster_part(cuda_loading SOURCES driver.c library.c nccl.c USES muster_base ${CMAKE_DL_LIBS})
target_sources(muster PRIVATE calls.c cuda.c device.c staging.c supervision.c)
target_link_libraries(muster PRIVATE muster_cuda_loading)
