/* Ending a launcher's stream, which frees its entry, and noticing a launcher that has fallen
 * silent. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

/* Frees a rendezvous that has no launchers, with its attempts. */
void rendezvous_free(struct rendezvous *rendezvous);

/* Counts a call from the launcher as a sign of life. */
void launcher_renew(struct launcher *launcher);

/* Call this when the launcher has closed its stream. It frees the launcher. */
void scheduler_close_launcher(struct launcher *launcher);

/* Ends the launcher's stream, with success if `error` is NULL, and frees the launcher. */
void launcher_end(struct launcher *launcher, const muster_error *error);

/* Frees every launcher and rendezvous, without answering their callers. */
void launchers_free(struct scheduler *scheduler);
