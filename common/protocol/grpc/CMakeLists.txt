# The methods of gRPC's standard health and reflection services.
muster_folder(USES common/rpc proto)
