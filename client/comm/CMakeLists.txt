# Communicators: the public collectives and messages, requests, and their progress.
muster_folder(USES client/executor client/mesh client/p2p)
