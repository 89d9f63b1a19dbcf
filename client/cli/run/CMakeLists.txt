# `muster run`, the launcher, which starts and supervises a host's ranks.
muster_folder(USES certs client/cli/support client/cuda_loader)
