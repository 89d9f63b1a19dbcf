/* The file metrics.jsonl, which has a line for each attempt. It is written after the state is
 * committed, and catches up from the state's history after a crash. */
#pragma once

#include "server/federation/core/federation_state.h"

#define METRICS_FILE_NAME "metrics.jsonl"

/* Appends the outcomes that come after the file's last whole line. Without --state it does nothing.
 */
muster_status metrics_file_append(const struct state_dir *state_dir,
                                  const struct federation_state *state, muster_error *error);

/* Returns the attempt in the file's last whole line, or 0. */
uint64_t metrics_file_last_attempt(const struct state_dir *state_dir);
