# The Python package, whose native module wraps the public C API.
# pip starts here, and takes the rest of Muster in. The tests' build takes this folder in instead.
cmake_minimum_required(VERSION 3.18)
if(SKBUILD)
  project(muster_python LANGUAGES C)
  set(BUILD_TESTING OFF CACHE BOOL "")
  set(runtime ${CMAKE_CURRENT_SOURCE_DIR}/runtime)
  if(NOT EXISTS ${runtime})
    set(runtime ${CMAKE_CURRENT_SOURCE_DIR}/../..)
  endif()
  if(MUSTER_WHEEL_PYTHONS)
    # A module links even if it calls a function that the wheel's glibc lacks.
    add_compile_options(-Werror=implicit-function-declaration
                        "SHELL:-include \"${runtime}/deploy/wheel/old_glibc.h\"")
  endif()
  add_subdirectory(${runtime} runtime EXCLUDE_FROM_ALL)
  get_directory_property(runtime_options DIRECTORY ${runtime} COMPILE_OPTIONS)
  add_compile_options(${runtime_options})
  # A wheel has no symbolic links, so the file itself has the name that programs ask for.
  set_target_properties(muster PROPERTIES VERSION 1)
endif()

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
# Headers are named from the repository's root, but a source distribution starts at this folder.
set(includes ${CMAKE_CURRENT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${includes}/client/python)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/native ${includes}/client/python/native SYMBOLIC)

function(muster_set_up_native target)
  target_link_libraries(${target} PRIVATE muster::muster)
  target_include_directories(${target} PRIVATE ${includes}
    $<TARGET_PROPERTY:muster_common_tensor,INTERFACE_INCLUDE_DIRECTORIES>)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME _native C_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN/lib")
  if(SKBUILD)
    install(TARGETS ${target} DESTINATION muster COMPONENT wheel)
  endif()
endfunction()

if(MUSTER_WHEEL_PYTHONS)
  # deploy/build-wheel.sh gives the directory of each Python's headers. One module cannot serve them
  # all, because the stable ABI of Python 3.10 lacks the buffer protocol.
  add_custom_target(muster_python)
  foreach(headers IN LISTS MUSTER_WHEEL_PYTHONS)
    string(REGEX REPLACE ".*/python3\\." 3 release ${headers})
    set(target muster_python${release})
    add_library(${target} MODULE ${native_sources})
    target_include_directories(${target} SYSTEM PRIVATE ${headers})
    set_target_properties(${target} PROPERTIES
      PREFIX "" SUFFIX .cpython-${release}-${CMAKE_SYSTEM_PROCESSOR}-linux-gnu.so)
    muster_set_up_native(${target})
    add_dependencies(muster_python ${target})
  endforeach()
  target_sources(muster PRIVATE ${runtime}/deploy/wheel/openssl_init.c)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  Python_add_library(muster_python MODULE WITH_SOABI ${native_sources})
  muster_set_up_native(muster_python)
endif()
add_dependencies(muster_python muster_cli musterd nccl-net-muster)

if(SKBUILD)
  install(TARGETS muster LIBRARY DESTINATION muster/lib COMPONENT wheel NAMELINK_SKIP)
  install(TARGETS nccl-net-muster LIBRARY DESTINATION muster/lib COMPONENT wheel)
  install(TARGETS muster_cli musterd DESTINATION muster/bin COMPONENT wheel)
  return()
endif()

# With BUILD/python on its path, Python finds the package as a wheel would lay it out.
set(package ${PROJECT_BINARY_DIR}/python/muster)
set_target_properties(muster_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS src/muster/*)
foreach(source IN LISTS sources ITEMS ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

# PyTorch finds the package by its entry points.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
file(READ pyproject.toml project_text)
string(REGEX MATCHALL "entry-points[^\n]*\n[^\n]*\n" entry_points "${project_text}")
string(REGEX REPLACE ";?entry-points\\.\"([^\"]*)\"]\n([a-z]*) = \"([^\"]*)\"" "[\\1]\n\\2 = \\3"
       entry_points "${entry_points}")
set(information ${PROJECT_BINARY_DIR}/python/muster_runtime-${PROJECT_VERSION}.dist-info)
file(WRITE ${information}/entry_points.txt "${entry_points}")
file(WRITE ${information}/METADATA
     "Metadata-Version: 2.1\nName: muster-runtime\nVersion: ${PROJECT_VERSION}\n")
