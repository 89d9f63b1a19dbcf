/* A federation's state on disk. The state directory holds these files:
 *
 * - state.json, which is replaced whole. Replacing it commits a new state.
 * - model-INSTANCE-ITERATION.safetensors for each model that is kept.
 * - optimizer-INSTANCE-ITERATION.safetensors for the latest model, if the optimiser has state.
 *
 * A model's files are written before the state that names them, and removed after the first state
 * that does not. If the directory is not durable, nothing is loaded or stored. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/federation_state.h"

/* Reads the state, and opens its models. Without a state.json, *out stays empty, and a directory
 * that has trained models is refused. So is one whose latest model is damaged; an older model that
 * is missing or damaged is forgotten. This removes all drafts, so nobody may be making one. */
muster_status state_files_load(const struct state_dir *state_dir, struct log *log,
                               struct federation_state *out, muster_error *error);

/* Commits a state that has been sealed, and removes the models that it no longer names. */
muster_status state_files_store(const struct state_dir *state_dir,
                                const struct federation_state *state, muster_error *error);

/* Stores a state that has this one's membership, but no instance. After that, files may be given
 * any names, and a crash leaves a directory that opens as an empty one. */
muster_status state_files_store_empty(const struct state_dir *state_dir,
                                      const struct federation_state *state, muster_error *error);

/* Whether storing the state would rename one of its drafts over an existing file. */
bool state_files_would_overwrite(const struct state_dir *state_dir,
                                 const struct federation_state *state);

/* Keeps a copy of a model that no state will name. *out gets the copy's path. */
muster_status state_files_set_aside(const struct state_dir *state_dir,
                                    const struct kept_model *kept, struct path *out,
                                    muster_error *error);
