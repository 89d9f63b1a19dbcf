# Facts about this process: its cores, its ancestors, and its claim to a rank.
muster_folder(USES client/endpoint)
