# muster_folder([PROGRAM NAME] [RECURSIVE] [WITHOUT FILE...] [USES FOLDER...] [LIBRARIES TARGET...])
#
# Builds the C files of the current folder as one target. The static library of common/net is named
# muster_common_net; with PROGRAM, the target is an executable of the given name instead. RECURSIVE
# takes in the subfolders too, and WITHOUT leaves files out.
#
# A folder can include only its own headers, those of common/base and common/tensor, and those of
# the folders that it USES, directly or through others. The source tree's root is not on the include
# path. Instead, each target has a directory in the build tree that holds a single symbolic link,
# such as headers/muster_common_net/common/net, and passes that directory on to its users.
function(muster_folder)
  cmake_parse_arguments(PARSE_ARGV 0 folder RECURSIVE PROGRAM "WITHOUT;USES;LIBRARIES")
  file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  if(folder_RECURSIVE)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
  else()
    file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
  endif()
  list(REMOVE_ITEM sources ${folder_WITHOUT} "")

  if(folder_PROGRAM)
    set(target ${folder_PROGRAM})
    add_executable(${target} ${sources})
  else()
    string(REPLACE / _ target muster_${path})
    add_library(${target} STATIC ${sources})
  endif()

  set(headers ${PROJECT_BINARY_DIR}/headers/${target})
  get_filename_component(parent ${headers}/${path} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${headers}/${path} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${headers})

  if(path STREQUAL common/tensor)
    list(APPEND folder_USES common/base)
  elseif(NOT path STREQUAL common/base)
    list(APPEND folder_USES common/tensor)
  endif()
  list(TRANSFORM folder_USES REPLACE / _)
  list(TRANSFORM folder_USES PREPEND muster_)
  target_link_libraries(${target} PUBLIC ${folder_USES} ${folder_LIBRARIES})
endfunction()
