/* Keeps a rank's child processes from taking its place in the job.
 *
 * A launcher names a process's place, which is a node id or a rank in some job, by variables that
 * the process's children inherit. A child that joined with them would replace its parent. So the
 * first process to join claims the place for as long as it lives, by listening on an abstract Unix
 * socket that is named after the place. The kernel frees the name when the process dies, and tells
 * anyone who connects which process listens. Children do not inherit the socket.
 *
 * A process that is unrelated to the holder must still be able to replace it. So the name ends in
 * the holder's pid, and a process that joins tries the pids of its ancestors. Under `muster run`,
 * the name also includes the launcher id, which only one started process and its descendants have.
 * There the holder listens on the name without a pid too, where the launcher and orphans find it.
 */
#pragma once

#include <sys/types.h>

#include "common/config/settings.h"

struct claim_name {
    char text[64];
};

/* The name of the place that `part`, SETTING_NODE_ID or SETTING_RANK, gives under these settings
 * and this process's launcher id. */
struct claim_name rank_claim_name(const struct settings *settings, enum setting part);

struct claim_holder {
    bool exists;
    pid_t pid; /* This is 0 if the holder is in a PID namespace that this process cannot see. */
};

/* Finds who listens on the name. A socket of another user than ours or root does not count. */
muster_status rank_claim_find(const struct claim_name *name, struct claim_holder *holder,
                              muster_error *error);

/* Finds the process from which this one has inherited the place, if there is one. */
muster_status rank_claim_find_relative(const struct claim_name *name, struct claim_holder *holder,
                                       muster_error *error);

/* Holds the place until this process ends or calls exec. Does nothing if the name is in use. */
muster_status rank_claim_take(const struct claim_name *name, muster_error *error);

/* Gives the defaults back to the settings that describe a job and a place in it, unless they came
 * from options. */
void rank_claim_forget_job(struct settings *settings);
