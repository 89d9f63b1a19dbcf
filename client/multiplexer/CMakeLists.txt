# Numbered one-way streams of messages, many to a link. NCCL's traffic travels on them.
muster_folder(USES client/comm)
