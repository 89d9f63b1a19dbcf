# One connection between two ranks: its handshake, and its transports of TLS, TCP and shared memory.
muster_folder(USES client/include common/protocol/relay common/protocol/scheduler)
