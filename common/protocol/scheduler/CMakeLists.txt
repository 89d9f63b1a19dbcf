# The scheduler's table of methods, and the encoding of a group's member list.
muster_folder(USES common/rpc proto)
