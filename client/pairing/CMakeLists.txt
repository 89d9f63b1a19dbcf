# How a worker and a parameter server find each other, and connect, through libmuster.
muster_folder(USES client/include common/protocol/parameters common/rpc)
