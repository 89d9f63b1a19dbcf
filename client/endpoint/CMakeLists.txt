# Finding the scheduler from the settings, and the address at which peers can reach this host.
muster_folder(USES common/config common/protocol/scheduler)
