/* metrics.jsonl, which has a line for each attempt. It is written after the state is committed, and
 * catches up from the ledger's history after a crash. */
#pragma once

#include "server/federation/core/ledger.h"

#define METRICS_FILE_NAME "metrics.jsonl"

/* Appends the outcomes that come after the file's last whole line. Without --state it does nothing.
 */
muster_status metrics_file_append(const struct workshop *workshop, const struct ledger *ledger,
                                  muster_error *error);

/* The attempt of the last whole line, or 0. */
uint64_t metrics_file_last_attempt(const struct workshop *workshop);
