#include "common/base/agenda.h"

#include <stdbool.h>
#include <stddef.h>

static bool is_before(const struct alarm *a, const struct alarm *b)
{
    return a->due_ms != b->due_ms ? a->due_ms < b->due_ms : a->order < b->order;
}

/* Joins two heaps whose roots have no siblings. */
static struct alarm *meld(struct alarm *a, struct alarm *b)
{
    if (a == NULL || b == NULL)
        return a != NULL ? a : b;

    struct alarm *parent = is_before(a, b) ? a : b;
    struct alarm *child = parent == a ? b : a;
    child->previous = parent;
    child->next = parent->child;
    if (parent->child != NULL)
        parent->child->previous = child;
    parent->child = child;
    return parent;
}

static struct alarm *take_first(struct alarm **siblings)
{
    struct alarm *first = *siblings;
    if (first != NULL) {
        *siblings = first->next;
        first->next = first->previous = NULL;
    }
    return first;
}

/* Pairs from the left, then gathers from the right: the two passes give the logarithmic bound. */
static struct alarm *meld_siblings(struct alarm *siblings)
{
    struct alarm *pairs = NULL;
    while (siblings != NULL) {
        struct alarm *first = take_first(&siblings);
        struct alarm *pair = meld(first, take_first(&siblings));
        pair->next = pairs;
        pairs = pair;
    }
    struct alarm *root = NULL;
    while (pairs != NULL)
        root = meld(root, take_first(&pairs));
    return root;
}

void agenda_cancel(struct agenda *agenda, struct alarm *alarm)
{
    if (alarm->order == 0)
        return;

    if (alarm->previous == NULL)
        agenda->root = NULL;
    else if (alarm->previous->child == alarm)
        alarm->previous->child = alarm->next;
    else
        alarm->previous->next = alarm->next;
    if (alarm->next != NULL)
        alarm->next->previous = alarm->previous;
    agenda->root = meld(agenda->root, meld_siblings(alarm->child));
    *alarm = (struct alarm){0};
}

void agenda_set(struct agenda *agenda, struct alarm *alarm, int64_t due_ms,
                void (*ring)(struct alarm *))
{
    agenda_cancel(agenda, alarm);
    *alarm = (struct alarm){.due_ms = due_ms, .order = ++agenda->count, .ring = ring};
    agenda->root = meld(agenda->root, alarm);
}

int64_t agenda_next_ms(const struct agenda *agenda)
{
    return agenda->root != NULL ? agenda->root->due_ms : INT64_MAX;
}

void agenda_ring(struct agenda *agenda, int64_t now_ms)
{
    while (agenda->root != NULL && agenda->root->due_ms <= now_ms) {
        struct alarm *alarm = agenda->root;
        void (*ring)(struct alarm *) = alarm->ring;
        agenda_cancel(agenda, alarm);
        ring(alarm);
    }
}
