# The scheduler's state machine. It has no clock, socket or protobuf. scheduler.h lists its folders.
muster_folder(USES common/config RECURSIVE)
