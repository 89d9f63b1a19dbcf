# The parameter server.
add_subdirectory(core)
add_subdirectory(serve)
