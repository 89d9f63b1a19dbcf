# The hand-written part of each protocol. The schemas are in proto/.
add_subdirectory(federation)
add_subdirectory(grpc)
add_subdirectory(parameters)
add_subdirectory(relay)
add_subdirectory(scheduler)
