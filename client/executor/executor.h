/* The executor: the only code that moves data. It runs one call as a series of non-blocking steps.
 *
 * It keeps a window of transfers from the algorithm's next rounds. Each may advance as far as the
 * earlier ones allow: those on its link and in its direction must be done, and it may not touch
 * bytes that an earlier one has yet to write, nor write bytes that one has yet to read. That alone
 * makes every algorithm a pipeline, makes working in place safe, and fixes the order of each
 * reduction. */
#pragma once

#include <poll.h>

#include "client/executor/transfer.h"

enum {
    WINDOW_TRANSFERS = 12
};

enum step {
    STEP_DONE,
    STEP_PROGRESS,
    STEP_BLOCKED,
    /* The rest end the call. `fault_peer` says whose link it was. */
    STEP_MISMATCH,      /* `fault_header` is what came. */
    STEP_NOTICE,        /* That, and `notice`. */
    STEP_HANG_UP,       /* `fault_link` has the reason. */
    STEP_REDUCE_FAILED, /* The caller's own reduction failed. */
};

struct executor {
    /* Gives the link to a rank, or NULL while that is being opened. */
    struct link *(*link_to)(void *context, uint32_t rank);
    void *context;

    struct collective call;
    struct shape segment; /* The one that is being planned. */
    uint32_t round;
    bool has_planned_all;
    struct transfer window[WINDOW_TRANSFERS];
    size_t count;
    size_t carried; /* Bytes of a split element, which belong to the window's first reduction. */

    uint32_t fault_peer;
    size_t fault_expected_bytes;
    const struct link *fault_link;
    struct header fault_header;
    struct notice notice;
};

/* Set `call` first. */
void executor_start(struct executor *executor);

/* Gives each transfer in the window one chance to move. */
enum step executor_step(struct executor *executor);

/* What a blocked executor waits for: one entry a peer. Returns how many there are. */
struct awaited {
    struct link *link; /* NULL if it is not open yet. */
    uint32_t peer;
    short events;
};
size_t executor_list_awaited(const struct executor *executor,
                             struct awaited awaited[WINDOW_TRANSFERS]);

/* Whether a message to this peer is half sent, so that nothing else can follow it. */
bool executor_is_mid_message(const struct executor *executor, uint32_t peer);
