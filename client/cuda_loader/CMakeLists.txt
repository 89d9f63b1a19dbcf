# Loading the CUDA driver and NCCL at run time.
muster_folder(LIBRARIES ${CMAKE_DL_LIBS})
