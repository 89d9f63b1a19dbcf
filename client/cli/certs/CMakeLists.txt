# `muster certs`, which makes and shows certificates.
muster_folder(USES certs client/cli/support)
