# The daemon, musterd: a scheduler, or a server for federated learning and parameters.
add_subdirectory(ops)
add_subdirectory(relay)
add_subdirectory(scheduler)
add_subdirectory(federation)
add_subdirectory(parameters)
add_subdirectory(role)
add_subdirectory(main)
