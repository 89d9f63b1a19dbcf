# The federated client: training rounds, masking, noise, and its record of privacy.
muster_folder(USES client/failover)
