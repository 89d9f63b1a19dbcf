/* Prints what the scheduler does, as the lines of a transcript. */
#pragma once

#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

/* A blocked call, an event stream, or a launcher's stream. */
struct slot {
    struct actor *actor;
    struct waiter *waiter;
    struct launcher *launcher;
    /* The last waiting message that was printed, so that repeats are skipped. */
    char waiting_message[400];
    bool is_taken;
};

struct actor {
    char name[32];
    char job[32];
    char lease[TOKEN_DIGITS + 1];
    struct identity identity;
    struct node *watching;
    struct slot calls[12];
};

/* Effects that print. Each `caller` is a struct slot. */
extern const struct scheduler_effects printer_effects;
