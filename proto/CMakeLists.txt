find_program(PROTOC_C protoc-c)
if(NOT PROTOC_C)
  message(FATAL_ERROR "protoc-c is missing. Run deploy/install-deps.sh.")
endif()

# Makes a library of the C code for .proto files, which are named from the current folder.
function(muster_generate name)
  list(TRANSFORM ARGN REPLACE "\\.proto$" ".pb-c.c" OUTPUT_VARIABLE sources)
  list(TRANSFORM ARGN REPLACE "\\.proto$" ".pb-c.h" OUTPUT_VARIABLE headers)
  add_custom_command(
    OUTPUT ${sources} ${headers}
    COMMAND ${PROTOC_C} --c_out=${CMAKE_CURRENT_BINARY_DIR} ${ARGN}
    COMMAND ${CMAKE_COMMAND} -E chdir ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_COMMAND}
            "-DHEADERS=${headers}" -P ${PROJECT_SOURCE_DIR}/proto/rename_keywords.cmake
    DEPENDS ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)
  muster_part(${name} SOURCES ${sources} USES PkgConfig::PROTOBUF_C)
  target_include_directories(muster_${name} SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

muster_generate(messages
  muster/v1/admin.proto muster/v1/job.proto muster/v1/key_value.proto muster/v1/peer.proto
  muster/v1/scheduler.proto)
muster_part(proto SOURCES member_list.c methods.c relay_wire.c USES muster_messages muster_rpc)

muster_generate(server_messages muster/v1/federation.proto muster/v1/servers.proto)
muster_part(server_proto
  SOURCES federation_methods.c masking.c tensors.c
  USES muster_server_messages muster_plan muster_rpc)

muster_generate(parameter_messages muster/v1/parameters.proto)
muster_part(parameter_proto
  SOURCES parameter_rules.c parameter_wire.c
  USES muster_api muster_model muster_parameter_messages muster_rpc)

set(standard grpc/health/v1/health.proto grpc/reflection/v1/reflection.proto)
set(described muster/v1/admin.proto muster/v1/job.proto muster/v1/key_value.proto
    muster/v1/federation.proto muster/v1/scheduler.proto ${standard}
    grpc/reflection/v1alpha/reflection.proto)
muster_generate(standard_messages ${standard} outline.proto)
add_custom_command(
  OUTPUT descriptor_set.c
  COMMAND ${PROTOC_C} --descriptor_set_out=${CMAKE_CURRENT_BINARY_DIR}/descriptor_set ${described}
  COMMAND ${CMAKE_COMMAND} -DINPUT=${CMAKE_CURRENT_BINARY_DIR}/descriptor_set
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/descriptor_set.c -P embed_descriptors.cmake
  DEPENDS ${described} embed_descriptors.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  VERBATIM)
muster_part(standard_proto
  SOURCES standard.c ${CMAKE_CURRENT_BINARY_DIR}/descriptor_set.c
  USES muster_standard_messages muster_rpc)

install(DIRECTORY muster DESTINATION ${CMAKE_INSTALL_DATADIR}/muster/proto)
