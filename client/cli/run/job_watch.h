/* The launcher's view of its job: it asks the scheduler now and then, says who the job is waiting
 * for when forming is slow, and learns who failed first. */
#pragma once

#include "client/cli/run/launch.h"
#include "client/cli/run/output.h"
#include "common/net/loop.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/channel.h"

enum presence {
    PRESENCE_ABSENT,
    PRESENCE_PRESENT, /* Or lost, and not replaced. */
    PRESENCE_FINISHED,
    PRESENCE_REMOVED,
    PRESENCE_EVICTED,
    PRESENCE_REPLACED,
};

/* The latest node with a local rank's id. */
struct node_snapshot {
    int rank; /* In the job; -1 if unknown. */
    enum presence presence;
    int restarts;    /* Which of our processes it is, or -1. */
    bool is_silent;  /* It is lost, and has not been heard for the node timeout. */
    bool is_awaited; /* The job has waited a while for it to register. */
    bool has_rank;   /* It holds `rank` now, and has not been lost. */
    char failure_message[sizeof(((muster_error *)NULL)->message)]; /* Its own words, if any. */
};

/* What the scheduler last said. Local ranks are -1 for a node of another launcher, or none. */
struct job_snapshot {
    struct node_snapshot *nodes; /* By local rank. */
    char first_cause[sizeof(((muster_error *)NULL)->message)];
    int first_cause_local_rank;
    int early_leaver_local_rank; /* One that left, unfinished, a communicator which others still
                                  * needed.
                                  */
    bool was_aborted;            /* By an operator. */
    int64_t asked_ns;
    bool is_unanswered; /* The rest is from an earlier answer. */
    bool is_ours;       /* Some process of ours has been in the run that this is about. */
    Muster__V1__FailurePolicy policy; /* Unspecified until it is known. */
    Muster__V1__JobState state;
    char live_run[LIMIT_NAME_BYTES + 1]; /* Or empty, if it has ended. */
    int least_workers;
    int wanted_size;  /* Of the launcher's role. */
    int present_size; /* The ranks of that role that have a node. */
    int finished_count;
    char waiting[400]; /* For whom, in the scheduler's words. */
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

/* Takes in the launch's ranks, for naming processes that never join. */
void job_watch_note_placement(struct job_watch *watch);

/* Takes a failure that the scheduler has sent unasked. It stands as the first cause unless a run
 * that has nodes of ours gives one. */
void job_watch_note_failure(struct job_watch *watch, const Muster__V1__Cause *cause);

/* Asks now, rather than when that is due. */
void job_watch_poll_now(struct job_watch *watch);

/* Asks once more, and then never again. `done` runs soon, with or without an answer. */
void job_watch_poll_last(struct job_watch *watch, void (*done)(void *context));

const struct job_snapshot *job_watch_snapshot(const struct job_watch *watch);
