/* A store in one SQLite file, which one scheduler holds at a time. */
#pragma once

#include "common/base/log.h"
#include "server/scheduler/store/store.h"

/* Makes the file if there is none, and migrates an older format, keeping a copy. */
muster_status sqlite_store_new(const char *path, struct log *log, struct store **out,
                               muster_error *error);
