# The commands that show and change jobs, such as `muster status` and `muster scale`.
muster_folder(USES client/cli/support)
