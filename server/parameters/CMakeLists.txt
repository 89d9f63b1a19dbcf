# The parameter server: shards, optimisers, steps and checkpoints.
muster_folder(RECURSIVE USES client/pairing server/ops)

# For the vectoriser.
set_source_files_properties(core/optimizer.c PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
