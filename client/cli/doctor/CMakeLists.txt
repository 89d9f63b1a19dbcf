# `muster doctor`, which checks a host and its paths to the others.
muster_folder(USES client/cli/bench client/link)
