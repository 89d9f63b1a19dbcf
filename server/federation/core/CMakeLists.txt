# A federation's rounds, the summing and unmasking of updates, and the state that its servers
# replicate.
muster_folder(USES client/include common/protocol/federation)
