# A parameter server's data and arithmetic: shards, optimisers, applying a push, and packing. It has
# no clock, lock or thread.
muster_folder(USES common/protocol/parameters common/rpc)

# These flags let the compiler vectorise the optimisers' loops.
set_source_files_properties(optimizer.c PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
