# The scheduler's state machine. It has no clock, socket or protobuf.
muster_folder(USES common/config RECURSIVE)
