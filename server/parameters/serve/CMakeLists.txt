# A parameter server's threads: workers' connections, steps, checkpoints and rebalancing.
muster_folder(USES client/pairing server/ops server/parameters/core)
