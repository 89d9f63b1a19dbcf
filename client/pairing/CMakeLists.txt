# How a worker and a parameter server find each other, and frame their messages.
muster_folder(USES client/include common/protocol/parameters common/rpc)
