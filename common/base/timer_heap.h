/* Timers ordered by deadline, with no clock and no allocation: a pairing heap of timers that are
 * embedded in their owners. A zeroed heap is empty, and a zeroed timer is unset. Timers that are
 * due together fire in the order in which they were set. */
#pragma once

#include <stdint.h>

struct timer {
    int64_t due_ms;
    uint64_t order; /* 0 while unset. */
    struct timer *child;
    struct timer *next;
    struct timer *previous; /* The previous sibling, or the parent of a first child. */
    void (*fire)(struct timer *timer);
};

struct timer_heap {
    struct timer *root;
    uint64_t count;
};

void timer_heap_set(struct timer_heap *heap, struct timer *timer, int64_t due_ms,
                    void (*fire)(struct timer *));
void timer_heap_cancel(struct timer_heap *heap, struct timer *timer);

/* Returns the earliest deadline, or INT64_MAX if no timer is set. */
int64_t timer_heap_next_ms(const struct timer_heap *heap);

/* Unsets every timer that is due, and calls its `fire`. */
void timer_heap_fire(struct timer_heap *heap, int64_t now_ms);
