add_executable(parameter_worker worker.c)
target_link_libraries(parameter_worker PRIVATE muster::muster muster_base muster_scripting)
