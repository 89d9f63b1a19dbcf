# The table of settings, and reading them from flags, variables and other launchers.
muster_folder(USES common/net)
