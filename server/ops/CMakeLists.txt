# What operators probe: the ops port with its metrics, and gRPC's health and reflection services.
muster_folder(USES common/protocol/grpc)
