# The worker's client of the parameter server.
muster_folder(USES client/node client/pairing)
