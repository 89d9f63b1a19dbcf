# The program muster. Each of its commands is in a subfolder.
muster_folder(
  USES client/cli/admin client/cli/bench client/cli/certs client/cli/doctor client/cli/fl
       client/cli/run
  PROGRAM muster_cli)

target_link_libraries(muster_cli PRIVATE muster)
set_target_properties(muster_cli PROPERTIES OUTPUT_NAME muster)
install(TARGETS muster_cli COMPONENT programs)

add_subdirectory(support)
add_subdirectory(admin)
add_subdirectory(bench)
add_subdirectory(certs)
add_subdirectory(doctor)
add_subdirectory(fl)
add_subdirectory(run)
