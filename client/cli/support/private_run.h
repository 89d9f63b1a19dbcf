/* The directory of a private run, $TMPDIR/muster-run-*: its throwaway certificates, and the address
 * of its scheduler for `muster status`. It is locked for as long as its launcher lives. */
#pragma once

#include "common/base/file.h"
#include "common/net/address.h"

/* Chooses a path for a new private run, without creating it. */
muster_status private_run_choose(struct path *directory, muster_error *error);

/* Creates and locks the directory. Also removes the directories of launchers that were killed
 * before they could remove their own. */
muster_status private_run_create(const struct path *directory, muster_error *error);

/* Writes the scheduler's address into the directory, where private_run_each finds it. */
muster_status private_run_publish(const struct path *directory, const char *address,
                                  muster_error *error);

/* Visits this user's live runs. */
void private_run_each(void (*visit)(void *context, const struct path *directory,
                                    const char *address),
                      void *context);
