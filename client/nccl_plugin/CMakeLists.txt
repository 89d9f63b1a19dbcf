# The network plug-in by which NCCL sends over Muster's links. It is a library of its own.
muster_folder(USES client/cuda_loader client/include)

add_library(nccl-net-muster MODULE $<TARGET_OBJECTS:muster_client_nccl_plugin>)
target_link_libraries(nccl-net-muster PRIVATE muster muster_common_base)
# NCCL unloads its plug-in with its last communicator, while networks may stay attached.
target_link_options(nccl-net-muster PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
set_target_properties(nccl-net-muster PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS nccl-net-muster LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT library)
