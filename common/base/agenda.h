/* Deadlines in order, with no clock and no allocation: a pairing heap of embedded alarms. Zeroed
 * agendas and alarms are empty and unset. Alarms that are due together come in the order set. */
#pragma once

#include <stdint.h>

struct alarm {
    int64_t due_ms;
    uint64_t order; /* 0 while unset. */
    struct alarm *child;
    struct alarm *next;
    struct alarm *previous; /* The parent, for a first child. */
    void (*ring)(struct alarm *alarm);
};

struct agenda {
    struct alarm *root;
    uint64_t count;
};

void agenda_set(struct agenda *agenda, struct alarm *alarm, int64_t due_ms,
                void (*ring)(struct alarm *));
void agenda_cancel(struct agenda *agenda, struct alarm *alarm);

/* INT64_MAX if nothing is set. */
int64_t agenda_next_ms(const struct agenda *agenda);

/* Unsets and rings every alarm that is due. */
void agenda_ring(struct agenda *agenda, int64_t now_ms);
