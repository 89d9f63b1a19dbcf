/* Derives Muster's settings from the variables that other launchers set. */
#pragma once

#include "common/config/settings.h"

/* Reads the variables of MindSpore, XGBoost, torchrun, mpirun, Slurm and a Kubernetes Indexed
 * Job. */
muster_status settings_read_launchers(struct settings *settings, muster_error *error);

/* Records Slurm's step as step_id, if its tasks, with `workers_per_task` each, make up the whole
 * job. */
void settings_read_slurm_step(struct settings *settings, int64_t workers_per_task);
