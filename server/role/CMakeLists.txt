# The thread that keeps a server in its job, and runs its federation and its parameters there.
muster_folder(USES common/config server/federation/rpc server/parameters/serve)
