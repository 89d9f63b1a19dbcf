/* Converting outcomes and metrics to and from the protocol's messages. */
#pragma once

#include "muster/v1/federation.pb-c.h"
#include "server/federation/core/rounds.h"

/* Returns a report that lives in the arena, or NULL if memory ran out. */
Muster__V1__IterationReport *report_of_outcome(const struct outcome *outcome, bool has_ended,
                                               struct arena *arena);
struct outcome report_to_outcome(const Muster__V1__IterationReport *report);

/* Copies a caller's metrics. It refuses too many, a bad or repeated name, and a value that could
 * not be averaged. */
muster_status report_read_metrics(Muster__V1__Metric *const *given, size_t count,
                                  struct metric out[LIMIT_METRICS], muster_error *error);
