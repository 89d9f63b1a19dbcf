/* The ReportProcesses call, with which a launcher says which of its processes have ended and which
 * are stopped. */
#pragma once

#include "common/base/error.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/model/scheduler_data.h"

/* A process that has ended, or else one that a debugger has stopped. */
struct process_status {
    const char *node_id;
    int32_t restarts;
    int32_t pid;
    bool has_ended;
    int32_t exit_status;
    int32_t signal;
    bool was_told_to_stop;
};

struct process_report {
    const struct identity *identity;
    const char *job;
    const char *launcher_id;
    const struct process_status *processes;
    size_t process_count;
    bool is_suspended;  /* All of the launcher's processes are stopped. */
    bool is_stopping;   /* The launcher has told its processes to stop. */
    bool has_succeeded; /* All of its processes have succeeded. */
    bool is_final;      /* The launcher has killed what was left, and is about to exit. */
};

/* Affects only the nodes that registered with the report's identity and launcher id. */
muster_status scheduler_report_processes(struct scheduler *scheduler,
                                         const struct process_report *report, muster_error *error);
