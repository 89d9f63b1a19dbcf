/* Attempts: launchers that start, fail and start again together, as torchrun's agents do.
 *
 * An attempt's outcome comes from its launchers' reports, and not from the job's run. A script may
 * never join, may join several times, or may fail after its run has finished, and only its exit
 * status says how it went. The attempt succeeds once every launcher has said that it has. It fails
 * when a process fails, when a launcher leaves or is lost, or when an operator aborts the run.
 *
 * Each launcher then stops its processes, ends its entry, and comes again as a new one. Launchers
 * that come while an attempt still has entries wait, so no process of the next attempt runs beside
 * one of the last. */
#pragma once

#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/types.h"

/* Returns NULL if memory ran out. The next review frees an attempt that has no launcher by then. */
struct attempt *attempt_new(struct rendezvous *rendezvous, enum role role);

void attempt_free(struct attempt *attempt);

/* Returns an attempt of this role that still has launchers, or NULL. */
const struct attempt *attempt_of_role(const struct rendezvous *rendezvous, enum role role);

/* Fails an attempt that is running, and its run if that is live. The next review tells the
 * launchers. */
void attempt_fail(struct attempt *attempt, const struct cause *cause);

/* Fails the launcher's attempt, if it has one. */
void attempt_note_failed_process(struct launcher *launcher, const char *node_id, const char *how);

/* Counts the launcher towards the success of its attempt, if it has one. */
void attempt_note_success(struct launcher *launcher);

/* Call this before any launcher is freed. Unless the launcher has succeeded, its attempt fails. It
 * fails at once if the launcher reported its own exit, and otherwise if the launcher does not
 * reconnect in time. */
void attempt_note_departure(struct launcher *launcher);

/* Adds a launcher that has its placement. */
void attempt_add(struct attempt *attempt, struct launcher *launcher);

/* Call this for any new launcher. It fails the attempt that the launcher knows to have failed, and
 * notes whether the launcher comes too late for a running one. */
void attempt_note_arrival(struct launcher *launcher);

/* Puts a launcher back into the attempt that it states. Returns false if memory ran out. */
bool attempt_restore(struct launcher *launcher, const char *id, int32_t size);
