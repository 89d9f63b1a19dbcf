# The scheduler's RPC handlers, which turn calls into inputs of the state machine.
muster_folder(
  USES common/protocol/parameters common/protocol/scheduler server/relay server/scheduler/store)
