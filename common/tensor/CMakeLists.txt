# Element types, the kernels that reduce them, and models in the safetensors format. Any folder may
# use it.
muster_folder(LIBRARIES PkgConfig::JANSSON WITHOUT kernels_avx2.c kernels_avx512.c kernels_neon.c)

# The loops need the vectoriser in every kind of build. No kernel reads the exception flags.
target_compile_options(muster_common_tensor PRIVATE -O3 -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(muster_common_tensor PRIVATE kernels_avx2.c kernels_avx512.c)
  set_source_files_properties(kernels_avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(kernels_avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512bw;-mavx512dq;-mavx512vl")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_sources(muster_common_tensor PRIVATE kernels_neon.c)
endif()
