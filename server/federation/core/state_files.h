/* A ledger on disk:
 *
 *     state.json                                  replaced whole; that is the commit
 *     model-INSTANCE-ITERATION.safetensors        written before the state that names them,
 *     optimizer-INSTANCE-ITERATION.safetensors    and removed after the one that does not
 *
 * With a workshop that is not durable, none of these does anything. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/federation_state.h"

/* Without a state.json the ledger stays empty, and a directory that has trained models is refused.
 * So is one whose latest model is damaged; an older model that is missing or damaged is forgotten.
 * It removes drafts, so nobody may be making one. */
muster_status state_files_load(const struct state_dir *state_dir, struct log *log,
                               struct federation_state *out, muster_error *error);

/* The ledger is sealed. */
muster_status state_files_store(const struct state_dir *state_dir,
                                const struct federation_state *state, muster_error *error);

/* Stores a state that has the ledger's membership and no instance. After that, files may be given
 * any names, and a crash leaves a directory that opens as an empty one. */
muster_status state_files_store_empty(const struct state_dir *state_dir,
                                      const struct federation_state *state, muster_error *error);

/* Whether storing the ledger would put one of its drafts in the place of another file. */
bool state_files_would_overwrite(const struct state_dir *state_dir,
                                 const struct federation_state *state);

/* Keeps a model that no ledger will name. *out gets the file's path. */
muster_status state_files_set_aside(const struct state_dir *state_dir,
                                    const struct kept_model *kept, struct path *out,
                                    muster_error *error);
