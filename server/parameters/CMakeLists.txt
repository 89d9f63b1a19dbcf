muster_part(parameters
  SOURCES attendant.c budget.c checkpoints.c declarations.c door.c holdings.c keeper.c layout.c
          losses.c moves.c optimizer.c overflow.c packing.c parameter_server.c push.c requests.c
          roster.c rows.c shard.c slice.c steps.c
  USES muster muster_parameter_proto muster_standard)
# For the vectoriser.
set_source_files_properties(optimizer.c PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")

if(BUILD_TESTING)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/parameters tests)
endif()
