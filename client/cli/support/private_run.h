/* The directory of a private run, $TMPDIR/muster-run-*: its throwaway certificates, and the address
 * of its scheduler for `muster status`. It is locked for as long as its launcher lives. */
#pragma once

#include "common/base/file.h"
#include "common/net/address.h"

/* A path that is not in use. */
muster_status private_run_choose(struct path *directory, muster_error *error);

/* Makes and locks it. Also removes those whose launchers were killed before they could. */
muster_status private_run_create(const struct path *directory, muster_error *error);

muster_status private_run_publish(const struct path *directory, const char *address,
                                  muster_error *error);

/* Visits this user's live runs. */
void private_run_each(void (*visit)(void *context, const struct path *directory,
                                    const char *address),
                      void *context);
