# The greeting with which a node asks the relay for a peer.
muster_folder(USES common/net)
