# Collectives on GPU memory, staged through the host or passed to NCCL.
muster_folder(USES client/comm client/cuda_loader client/multiplexer)
