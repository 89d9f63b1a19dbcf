/* A ledger on disk:
 *
 *     state.json                                  replaced whole; that is the commit
 *     model-INSTANCE-ITERATION.safetensors        written before the state that names them,
 *     optimizer-INSTANCE-ITERATION.safetensors    and removed after the one that does not
 *     metrics.jsonl                               follows the state, and catches up after a crash
 *
 * With a workshop that is not durable, none of these does anything. */
#pragma once

#include "server/federation/ledger.h"

#define SUPERSEDED_NAME "superseded.safetensors"

/* Without a state.json the ledger stays empty. It removes drafts, so nobody may be making one. */
muster_status archive_load(const struct workshop *workshop, struct ledger *out,
                           muster_error *error);

muster_status archive_store(const struct workshop *workshop, const struct ledger *ledger,
                            muster_error *error);

/* Keeps a model that no ledger will name, in the place of the last such. */
muster_status archive_set_aside(const struct workshop *workshop, const struct model *model,
                                muster_error *error);

/* Appends the outcomes that come after the file's last whole line. */
muster_status archive_append_metrics(const struct workshop *workshop, const struct ledger *ledger,
                                     muster_error *error);
