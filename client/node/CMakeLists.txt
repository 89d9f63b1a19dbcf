# A node's life in a job: joining, heartbeats, events, and the job's services.
muster_folder(USES client/include client/process)
