# Code that both the library and the daemons use.
add_subdirectory(base)
add_subdirectory(tensor)
add_subdirectory(pki)
add_subdirectory(net)
add_subdirectory(trust)
add_subdirectory(config)
add_subdirectory(rpc)
add_subdirectory(federated)
add_subdirectory(protocol)

install(DIRECTORY include/muster TYPE INCLUDE COMPONENT development)
