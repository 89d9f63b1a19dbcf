# `muster bench`, which times collectives.
muster_folder(USES client/cli/support client/cuda_loader)
