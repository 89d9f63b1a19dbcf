# What the commands share: calling the scheduler, and printing tables.
muster_folder(USES client/include client/process)
