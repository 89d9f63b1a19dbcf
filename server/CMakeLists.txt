muster_part(scheduler
  SOURCES scheduler/calls.c scheduler/describe.c scheduler/ending.c scheduler/events.c
          scheduler/generation.c scheduler/group.c scheduler/instance.c scheduler/liveness.c
          scheduler/register.c scheduler/roster.c scheduler/run.c scheduler/scheduler.c
          scheduler/seating.c scheduler/waiter.c
  USES muster_config muster_tensor)

muster_part(service
  SOURCES service/group_calls.c service/journal.c service/node_calls.c service/service.c
          service/status_calls.c service/views.c
  USES muster_scheduler muster_proto)

add_executable(musterd main/main.c)
target_link_libraries(musterd PRIVATE muster_service)
install(TARGETS musterd)
