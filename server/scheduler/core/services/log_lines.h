/* The lines that a run's nodes have logged. At the limit, the oldest are dropped. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Appends a copy with this text, without recording it. Returns NULL if memory ran out. */
struct log_line *log_lines_keep(struct run *run, const struct log_line *line,
                                struct byte_string text);

/* Drops all of the run's lines. */
void log_lines_free(struct run *run);

/* Handles a node's Log call. */
muster_status scheduler_log(const struct requester *requester, const char *text,
                            muster_error *error);
