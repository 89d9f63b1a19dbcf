# The federation's table of methods, and the encoding of models and masked updates.
muster_folder(USES common/federated common/rpc proto)
