# The federation's RPC handlers, which move models between connections and files.
muster_folder(USES common/protocol/scheduler server/federation/core server/ops)
