# The program musterd: its flags, its signals, and the wiring of its parts.
muster_folder(USES client/endpoint server/role server/scheduler/rpc PROGRAM musterd)

target_link_libraries(musterd PRIVATE muster)
install(TARGETS musterd COMPONENT programs)
