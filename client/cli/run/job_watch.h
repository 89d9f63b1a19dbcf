/* The launcher's view of its job: it asks the scheduler now and then, says who the job is waiting
 * for when forming is slow, and learns who failed first. */
#pragma once

#include "client/cli/run/launch.h"
#include "client/cli/run/relay.h"
#include "common/net/loop.h"

/* What the scheduler last said. Local ranks are -1 for a node of another launcher, or none. */
struct job_news {
    int *ranks; /* In the job, by local rank; -1 if unknown. */
    char first_cause[sizeof(((muster_error *)NULL)->message)];
    int first_cause_local_rank;
    int deserter_local_rank; /* One that left, unfinished, a communicator which others still needed.
                              */
    int silent_local_rank;   /* One that failed the job by falling silent. */
    bool *is_awaited;        /* By local rank: the job has waited a while for it to register. */
};

struct job_watch;

/* Checks the certificates, and settles the job's name in the launch's settings. `changed` runs
 * after each answer. */
muster_status job_watch_new(struct event_base *loop, struct launch *launch, struct relay *relay,
                            void (*changed)(void *context), void *context, struct job_watch **out,
                            muster_error *error);
void job_watch_free(struct job_watch *watch);

/* Asks once more, and then never again. `done` runs soon, with or without an answer. */
void job_watch_conclude(struct job_watch *watch, void (*done)(void *context));

const struct job_news *job_watch_news(const struct job_watch *watch);
