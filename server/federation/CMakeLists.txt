# The server's side of federated learning.
add_subdirectory(core)
add_subdirectory(rpc)
