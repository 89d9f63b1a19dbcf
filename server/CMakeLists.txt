muster_part(scheduler
  SOURCES scheduler/admission.c scheduler/barrier.c scheduler/calls.c scheduler/deadlock.c
          scheduler/blame.c scheduler/describe.c
          scheduler/ending.c scheduler/events.c scheduler/forming.c scheduler/generation.c
          scheduler/group.c scheduler/instance.c scheduler/liveness.c scheduler/log_lines.c
          scheduler/attempt.c
          scheduler/launch.c scheduler/launcher.c scheduler/placement.c scheduler/process_report.c
          scheduler/rendezvous.c scheduler/reservation.c scheduler/suspension.c
          scheduler/membership.c scheduler/node.c scheduler/receipts.c scheduler/register.c
          scheduler/listing.c scheduler/restore.c scheduler/retention.c scheduler/revocation.c scheduler/roster.c
          scheduler/routes.c scheduler/run.c
          scheduler/scale_request.c scheduler/scaling.c scheduler/scheduler.c scheduler/seating.c
          scheduler/table.c scheduler/terms.c scheduler/values.c scheduler/waiter.c
  USES muster_config muster_tensor)

muster_part(store
  SOURCES store/fields.c store/layouts.c store/records.c store/sqlite_file.c store/sqlite_store.c
  USES muster_scheduler PkgConfig::JANSSON PkgConfig::SQLITE)

muster_part(standard
  SOURCES standard/directory.c standard/metrics_page.c standard/ops_port.c
          standard/stream_quota.c
  USES muster_standard_proto)

muster_part(relay
  SOURCES relay/pipe.c relay/relay.c relay/ticket.c relay/visitor.c
  USES muster_proto muster_standard)

muster_part(service
  SOURCES service/admin_calls.c service/group_calls.c service/job_calls.c service/journal.c
          service/launcher_calls.c
          service/metrics.c service/network_calls.c service/node_calls.c service/routes.c
          service/service.c service/status_calls.c service/value_calls.c service/views.c
  USES muster_relay muster_store)

add_subdirectory(federation)
add_subdirectory(front)
add_subdirectory(parameters)
add_subdirectory(role)

add_executable(musterd main/daemon.c main/main.c main/notify.c main/scheduler.c main/server.c)
target_link_libraries(musterd PRIVATE muster_role muster_service muster_target)
install(TARGETS musterd COMPONENT programs)
