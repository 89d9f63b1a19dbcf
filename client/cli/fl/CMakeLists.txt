# `muster fl`, which shows and controls a federation.
muster_folder(USES client/cli/support client/failover)
