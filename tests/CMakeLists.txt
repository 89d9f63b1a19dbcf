# The test programs. Unlike the product's folders, they may include any header.
muster_find(CUNIT cunit)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/common/include)

# A static library, muster_NAME, that several test programs share.
function(muster_test_library name)
  cmake_parse_arguments(PARSE_ARGV 1 library "" "" "SOURCES;USES")
  add_library(muster_${name} STATIC ${library_SOURCES})
  target_link_libraries(muster_${name} PUBLIC ${library_USES})
endfunction()

muster_generate(testing_messages interop/interop.proto unit/testing.proto)
muster_test_library(scripting SOURCES support/expectation.c support/words.c USES muster_client_include)
muster_test_library(checking SOURCES support/unit.c USES muster_common_base muster_scripting PkgConfig::CUNIT)
muster_test_library(testing
  SOURCES support/caller.c support/stream_pair.c support/test_link.c
  USES muster_checking muster_client_comm muster_server_scheduler_rpc muster_testing_messages)

foreach(name base binding elements executor float_mode handshake kernels links member_list messages
             plan rpc safetensors scheduler_limits scheduler_memory secrecy service settings short_call store
             stripes)
  add_executable(test_${name} unit/test_${name}.c)
  target_link_libraries(test_${name} PRIVATE muster_client_cli_run muster_common_federated muster_testing)
  add_test(NAME unit.${name} COMMAND test_${name})
  set_tests_properties(unit.${name} PROPERTIES TIMEOUT 300)
endforeach()

# The code that it measures is compiled again, with a call at the start of every basic block.
get_target_property(counted muster_server_scheduler_core SOURCES)
list(TRANSFORM counted PREPEND ../server/scheduler/core/)
muster_test_library(counted
  SOURCES ${counted} ../client/p2p/unexpected_messages.c ../common/base/timer_heap.c ../common/base/index.c
          ../common/base/list.c
  USES muster_common_config muster_common_tensor)
target_compile_options(muster_counted PRIVATE -O0 -fno-sanitize=all -fsanitize-coverage=trace-pc)
set_target_properties(muster_counted PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_executable(test_growth unit/test_growth.c)
target_link_libraries(test_growth PRIVATE muster_counted muster_checking)
add_test(NAME unit.growth COMMAND test_growth)

function(add_transcripts folder player)
  file(GLOB transcripts CONFIGURE_DEPENDS ${folder}/*.txt)
  foreach(transcript IN LISTS transcripts)
    get_filename_component(name ${transcript} NAME_WE)
    add_test(NAME ${folder}.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scenario/check.sh
                                            $<TARGET_FILE:${player}> ${transcript})
  endforeach()
endfunction()

add_executable(play scenario/launchers.c scenario/printer.c scenario/play.c)
target_link_libraries(play PRIVATE muster_testing)
add_transcripts(scenario play)

add_executable(simulate sim/actor.c sim/invariants.c sim/host.c sim/acknowledged.c sim/main.c
               sim/memory_store.c sim/requests.c sim/sim.c)
target_link_libraries(simulate PRIVATE muster_testing)
add_test(NAME simulation COMMAND simulate 1 1200)

add_executable(play_rounds rounds/play.c)
target_link_libraries(play_rounds PRIVATE muster_server_federation_core muster_checking)
add_transcripts(rounds play_rounds)

add_executable(test_replica unit/test_replica.c)
target_link_libraries(test_replica PRIVATE muster_server_federation_core muster_checking muster)
add_test(NAME unit.replica COMMAND test_replica)

add_executable(test_cipher_advice unit/test_cipher_advice.c)
target_link_libraries(test_cipher_advice PRIVATE muster_client_cli_doctor muster_checking)
add_test(NAME unit.cipher_advice COMMAND test_cipher_advice)

add_executable(test_parameter_core unit/test_parameter_core.c)
target_link_libraries(test_parameter_core PRIVATE muster_server_parameters_core muster_checking)
add_test(NAME unit.parameter_core COMMAND test_parameter_core)

add_executable(simulate_rounds rounds/invariants.c rounds/simulate.c)
target_link_libraries(simulate_rounds PRIVATE muster_server_federation_core muster_checking)
add_test(NAME rounds.simulation COMMAND simulate_rounds 1 500)

# These have one thread, so ThreadSanitizer would only slow them down.
set_tests_properties(simulation rounds.simulation unit.executor unit.growth unit.kernels
                     unit.scheduler_limits unit.scheduler_memory PROPERTIES LABELS single_threaded)

file(GLOB commands CONFIGURE_DEPENDS support/commands_*.c)
add_executable(scripted_rank support/allocations.c support/checked.c support/invocation.c
               support/scripted_rank.c ${commands})
target_link_libraries(scripted_rank PRIVATE muster::muster muster_scripting Threads::Threads m)
if(MUSTER_SANITIZE)
  target_compile_definitions(scripted_rank PRIVATE TEST_IS_SANITIZED)
endif()

add_library(other_system MODULE support/other_system.c)
target_link_libraries(other_system PRIVATE ${CMAKE_DL_LIBS} PkgConfig::OPENSSL)

# It is preloaded ahead of a sanitizer's runtime, so it must not need one.
add_library(disk_faults MODULE support/disk_faults.c)
target_compile_options(disk_faults PRIVATE -fno-sanitize=all)
target_link_options(disk_faults PRIVATE -fno-sanitize=all)
target_link_libraries(disk_faults PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_executable(test_buffer_sizes unit/test_buffer_sizes.c)
target_link_libraries(test_buffer_sizes PRIVATE muster_testing)
add_test(NAME unit.buffer_sizes COMMAND test_buffer_sizes)

add_executable(test_failure_report unit/test_failure_report.c)
target_link_libraries(test_failure_report PRIVATE muster_testing)
add_test(NAME unit.failure_report COMMAND test_failure_report)

add_executable(stepper support/stepper.c)
target_link_libraries(stepper PRIVATE muster::muster)

foreach(name client server transcode)
  add_executable(interop_${name} interop/${name}.c)
  target_link_libraries(interop_${name} PRIVATE muster_testing)
endforeach()
target_link_libraries(interop_transcode PRIVATE muster_common_protocol_federation)

# The system's own Python is the one that runs the tests.
set(Python_EXECUTABLE /usr/bin/python3 CACHE FILEPATH "The interpreter to build the package for")
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  add_subdirectory(${PROJECT_SOURCE_DIR}/client/python python)
endif()

# The launcher refuses a Python that has PyTorch but not Muster, as the system's may. This has neither.
execute_process(COMMAND ${Python_EXECUTABLE} -m venv --without-pip ${PROJECT_BINARY_DIR}/bare-python)

# Sanitizers add symbols of their own, so only the plain build is checked.
if(Python_FOUND AND NOT MUSTER_SANITIZE)
  add_test(NAME structure COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/structure.py
                                  ${PROJECT_BINARY_DIR})
endif()

add_subdirectory(bench)
add_subdirectory(fuzz)
add_subdirectory(gpu)
add_subdirectory(parameters)
