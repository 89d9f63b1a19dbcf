/* The launcher's view of its job. It polls the scheduler, says whom the job is waiting for when
 * forming is slow, and learns which node failed first. */
#pragma once

#include "client/cli/run/launch.h"
#include "client/cli/run/output.h"
#include "common/net/loop.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/channel.h"

enum presence {
    PRESENCE_ABSENT,
    PRESENCE_PRESENT, /* This includes a node that is lost and not yet replaced. */
    PRESENCE_FINISHED,
    PRESENCE_REMOVED,
    PRESENCE_EVICTED,
    PRESENCE_REPLACED,
};

/* What the scheduler says of the latest node that has a local rank's id. */
struct node_snapshot {
    int rank; /* The rank in the job, or -1 if unknown. */
    enum presence presence;
    /* The restart count of the node's process, or -1 if this launcher did not start it. */
    int restarts;
    bool is_silent;  /* The node is lost, and has not been heard for the node timeout. */
    bool is_awaited; /* The job has waited a while for the node to register. */
    bool has_rank;   /* The node holds `rank` now, and has not been lost. */
    /* As the node reported it, or empty. */
    char failure_message[sizeof(((muster_error *)NULL)->message)];
};

/* What the scheduler last said of the job. A local rank here is -1 if the node belongs to another
 * launcher, or if there is no such node. */
struct job_snapshot {
    struct node_snapshot *nodes; /* By local rank. */
    char first_cause[sizeof(((muster_error *)NULL)->message)];
    int first_cause_local_rank;
    /* A rank that left, without finishing, a communicator that others still needed. */
    int early_leaver_local_rank;
    bool was_aborted; /* An operator aborted the job. */
    int64_t asked_ns;
    bool is_unanswered; /* The last poll failed, so the other fields are from an earlier one. */
    bool is_ours;       /* Some process of ours has been in the run that the snapshot describes. */
    Muster__V1__FailurePolicy policy; /* Unspecified until it is known. */
    Muster__V1__JobState state;
    char live_run[LIMIT_NAME_BYTES + 1]; /* Empty if the run has ended. */
    int least_workers;
    int wanted_size;  /* The target size of the launcher's role. */
    int present_size; /* How many ranks of the launcher's role have a node. */
    int finished_count;
    char waiting[400]; /* Whom the job waits for, in the scheduler's words. */
};

static inline bool job_snapshot_survives_losses(const struct job_snapshot *snapshot)
{
    return snapshot->policy > MUSTER__V1__FAILURE_POLICY__FAILURE_POLICY_ABORT;
}

struct job_watch;

/* Checks the certificates, and settles the job's name in the launch's settings unless only the
 * scheduler can know it. The watch starts paused. `changed` runs after each answer. */
muster_status job_watch_new(struct event_base *loop, struct launch *launch,
                            struct output_copier *copier, void (*changed)(void *context),
                            void *context, struct job_watch **out, muster_error *error);
void job_watch_free(struct job_watch *watch);

/* The connection to the scheduler, which the launcher's other calls share. */
struct rpc_channel *job_watch_channel(const struct job_watch *watch);

/* While it is paused, the watch asks nothing and prints nothing. */
void job_watch_set_paused(struct job_watch *watch, bool is_paused);

/* Copies the ranks from the launch's placement, so that a process that never joins can be named by
 * its rank. */
void job_watch_note_placement(struct job_watch *watch);

/* Records a failure that the scheduler has sent on the Launch stream. It counts as the first cause,
 * unless a poll finds a first cause in a run that has nodes of ours. */
void job_watch_note_failure(struct job_watch *watch, const Muster__V1__Cause *cause);

/* Polls the scheduler now, rather than when the next poll is due. */
void job_watch_poll_now(struct job_watch *watch);

/* Polls once more, and then never again. `done` runs soon, with or without an answer. */
void job_watch_poll_last(struct job_watch *watch, void (*done)(void *context));

const struct job_snapshot *job_watch_snapshot(const struct job_watch *watch);
