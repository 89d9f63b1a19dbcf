# Writing the scheduler's records to SQLite, and reading them back after a restart.
muster_folder(USES server/scheduler/core LIBRARIES PkgConfig::JANSSON PkgConfig::SQLITE)
