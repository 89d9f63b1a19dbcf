# Reading certificates and keys, and the identity and the validity that a certificate states.
muster_folder()
