# The public headers of libmuster. A folder that uses only these is built like a user's program.
add_library(muster_client_include INTERFACE)
target_include_directories(muster_client_include INTERFACE . ${PROJECT_SOURCE_DIR}/common/include)
install(DIRECTORY muster TYPE INCLUDE COMPONENT development)
