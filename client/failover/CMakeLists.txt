# Calls to a federation's servers, which are retried on the next server when one fails.
muster_folder(USES client/include common/config common/protocol/federation)
