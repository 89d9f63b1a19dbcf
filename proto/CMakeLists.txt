# The schemas of every protocol and stored message, and the C code that is generated from them.
# Newer releases of protobuf-c come only as a plug-in, which protoc finds on the PATH.
find_program(PROTOC_C NAMES protoc-c protoc)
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
  add_library(muster_${name} STATIC ${sources})
  target_link_libraries(muster_${name} PUBLIC PkgConfig::PROTOBUF_C)
  target_include_directories(muster_${name} SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# The schemas that the reflection service describes, and those that only Muster itself reads.
set(described muster/v1/admin.proto muster/v1/job.proto muster/v1/key_value.proto
    muster/v1/federation.proto muster/v1/scheduler.proto grpc/health/v1/health.proto
    grpc/reflection/v1/reflection.proto)
set(internal muster/v1/parameters.proto muster/v1/peer.proto muster/v1/servers.proto outline.proto)
muster_generate(proto ${described} ${internal})

# Older clients ask for this version of reflection. Its messages are the same, so it needs no code.
list(APPEND described grpc/reflection/v1alpha/reflection.proto)
add_custom_command(
  OUTPUT descriptor_set.c
  COMMAND ${PROTOC_C} --descriptor_set_out=${CMAKE_CURRENT_BINARY_DIR}/descriptor_set ${described}
  COMMAND ${CMAKE_COMMAND} -DINPUT=${CMAKE_CURRENT_BINARY_DIR}/descriptor_set
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/descriptor_set.c -P embed_descriptors.cmake
  DEPENDS ${described} embed_descriptors.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  VERBATIM)
target_sources(muster_proto PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/descriptor_set.c)

install(DIRECTORY muster DESTINATION ${CMAKE_INSTALL_DATADIR}/muster/proto)
