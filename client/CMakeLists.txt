# The library libmuster, and the programs and the Python package that use it.
add_subdirectory(include)
add_subdirectory(algorithms)
add_subdirectory(link)
add_subdirectory(executor)
add_subdirectory(p2p)
add_subdirectory(endpoint)
add_subdirectory(process)
add_subdirectory(node)
add_subdirectory(mesh)
add_subdirectory(comm)
add_subdirectory(multiplexer)
add_subdirectory(cuda_loader)
add_subdirectory(cuda)
add_subdirectory(pairing)
add_subdirectory(parameters)
add_subdirectory(failover)
add_subdirectory(federated)
add_subdirectory(nccl_plugin)
add_subdirectory(cli)
add_subdirectory(examples)

# The folders that define public functions go in whole, and bring in what they use.
add_library(muster SHARED)
add_library(muster::muster ALIAS muster)
foreach(folder node mesh comm cuda parameters federated)
  target_sources(muster PRIVATE $<TARGET_OBJECTS:muster_client_${folder}>)
  target_link_libraries(muster PRIVATE muster_client_${folder})
endforeach()
target_include_directories(muster INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The library is never unloaded: its fork handlers and a pending name look-up may outlive dlclose.
target_link_options(muster PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libmuster.map LINKER:-z,nodelete)
set_target_properties(muster PROPERTIES VERSION 1.0.0 SOVERSION 1 INSTALL_RPATH "")
install(TARGETS muster EXPORT muster LIBRARY COMPONENT library NAMELINK_COMPONENT development)
