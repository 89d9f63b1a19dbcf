add_library(muster_api INTERFACE)
target_include_directories(muster_api INTERFACE include)

muster_part(algorithms
  SOURCES algorithms/allgather_dissemination.c algorithms/allgather_ring.c
          algorithms/allreduce_halving_doubling.c algorithms/allreduce_recursive_doubling.c
          algorithms/allreduce_ring.c algorithms/allreduce_two_level.c
          algorithms/alltoall_pairwise.c algorithms/barrier_dissemination.c
          algorithms/broadcast_binomial.c algorithms/broadcast_chain.c algorithms/gather_direct.c
          algorithms/reduce_binomial.c algorithms/reduce_chain.c algorithms/reduce_scatter_ring.c
          algorithms/scatter_direct.c algorithms/selection.c
  USES muster_api muster_base)

muster_part(link
  SOURCES link/handshake.c link/link.c link/memory_link.c link/memory_offer.c link/relay_visit.c
          link/socket_link.c
  USES muster_api muster_proto)

muster_part(process
  SOURCES node/cores.c node/process_info.c node/rank_claim.c
  USES muster_config muster_proto)

muster_part(binding SOURCES cli/run/binding.c cli/run/gpus.c cli/run/topology.c USES muster_process)

muster_part(target SOURCES node/own_address.c node/target.c USES muster_config muster_proto)

muster_part(node
  SOURCES node/approach.c node/control.c node/drain.c node/exchange.c node/favour.c
          node/inbox.c node/join.c node/mesh.c node/mesh_failure.c node/mesh_leave.c
          node/mesh_links.c node/mesh_members.c node/node.c node/options.c node/outbox.c
          node/path_memory.c node/port.c node/probe.c node/service_call.c node/session.c
          node/change_window.c node/clock.c node/watch.c
  USES muster_api muster_link muster_process muster_target muster_tensor)

muster_part(comm
  SOURCES comm/call.c comm/comm.c comm/drive.c comm/early_messages.c comm/executor.c comm/header.c
          comm/hosts.c comm/post.c comm/postbox.c comm/queue.c comm/request.c comm/runner.c
  USES muster_algorithms muster_node)

muster_part(courier
  SOURCES federated/courier.c federated/parcel.c federated/trip.c
  USES muster_api muster_config muster_server_proto)

# The library is never unloaded: its fork handlers and a pending name look-up may outlive dlclose.
add_library(muster SHARED
  comm/collectives.c comm/form.c comm/gather_bytes.c comm/instance.c comm/member_tree.c
  comm/members.c comm/messages.c comm/split.c comm/step.c federated/cargo.c federated/change.c
  federated/client.c federated/masker.c federated/model.c federated/pledge.c federated/witness.c
  federated/privacy_file.c federated/privacy_record.c federated/run.c
  node/events.c node/fail.c node/job.c node/kv.c)
add_library(muster::muster ALIAS muster)
target_link_libraries(muster PRIVATE muster_comm muster_courier)
target_include_directories(muster INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(muster PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libmuster.map LINKER:-z,nodelete)
set_target_properties(muster PROPERTIES VERSION 1.0.0 SOVERSION 1 INSTALL_RPATH "")
install(TARGETS muster EXPORT muster LIBRARY COMPONENT library NAMELINK_COMPONENT development)
install(DIRECTORY include/muster TYPE INCLUDE COMPONENT development)

add_subdirectory(cuda)
add_subdirectory(parameters)

add_executable(muster_cli
  cli/admin.c cli/bench.c cli/bench_command.c cli/bench_device.c cli/bench_timer.c cli/certs.c
  cli/certs_secret.c cli/certs_show.c cli/doctor/command.c cli/doctor/findings.c cli/doctor/host.c
  cli/doctor/links.c cli/doctor/pair.c cli/doctor/peers.c cli/fl/command.c cli/fl/frame.c cli/fl/new.c cli/fl/view.c
  cli/history.c cli/job_table.c cli/kv.c cli/main.c cli/private_run.c cli/query.c
  cli/run/forwarding.c cli/run/gloo_guard.c cli/run/python_command.c cli/run/terminal.c cli/run/torchrun.c
  cli/run/children.c cli/run/command.c cli/run/ranks.c cli/run/relay.c
  cli/run/launch_stream.c cli/run/placement.c cli/run/reporter.c cli/run/verdict.c
  cli/run/private_scheduler.c cli/run/recovery.c
  cli/run/job_watch.c cli/run/phases.c cli/run/supervisor.c cli/run/variables.c
  cli/status.c cli/steer.c cli/table.c)
target_link_libraries(muster_cli PRIVATE
  muster muster_binding muster_certs muster_courier muster_cuda_loading muster_link muster_plan
  muster_target)
set_target_properties(muster_cli PROPERTIES OUTPUT_NAME muster)
install(TARGETS muster_cli COMPONENT programs)

add_subdirectory(examples)
