#include "common/base/timer_heap.h"

#include <stdbool.h>
#include <stddef.h>

static bool is_before(const struct timer *a, const struct timer *b)
{
    return a->due_ms != b->due_ms ? a->due_ms < b->due_ms : a->order < b->order;
}

/* Joins two heaps whose roots have no siblings. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    if (a == NULL || b == NULL)
        return a != NULL ? a : b;

    struct timer *parent = is_before(a, b) ? a : b;
    struct timer *child = parent == a ? b : a;
    child->previous = parent;
    child->next = parent->child;
    if (parent->child != NULL)
        parent->child->previous = child;
    parent->child = child;
    return parent;
}

static struct timer *take_first(struct timer **siblings)
{
    struct timer *first = *siblings;
    if (first != NULL) {
        *siblings = first->next;
        first->next = first->previous = NULL;
    }
    return first;
}

/* Pairs from the left, then gathers from the right: the two passes give the logarithmic bound. */
static struct timer *meld_siblings(struct timer *siblings)
{
    struct timer *pairs = NULL;
    while (siblings != NULL) {
        struct timer *first = take_first(&siblings);
        struct timer *pair = meld(first, take_first(&siblings));
        pair->next = pairs;
        pairs = pair;
    }
    struct timer *root = NULL;
    while (pairs != NULL)
        root = meld(root, take_first(&pairs));
    return root;
}

void timer_heap_cancel(struct timer_heap *heap, struct timer *timer)
{
    if (timer->order == 0)
        return;

    if (timer->previous == NULL)
        heap->root = NULL;
    else if (timer->previous->child == timer)
        timer->previous->child = timer->next;
    else
        timer->previous->next = timer->next;
    if (timer->next != NULL)
        timer->next->previous = timer->previous;
    heap->root = meld(heap->root, meld_siblings(timer->child));
    *timer = (struct timer){0};
}

void timer_heap_set(struct timer_heap *heap, struct timer *timer, int64_t due_ms,
                    void (*fire)(struct timer *))
{
    timer_heap_cancel(heap, timer);
    *timer = (struct timer){.due_ms = due_ms, .order = ++heap->count, .fire = fire};
    heap->root = meld(heap->root, timer);
}

int64_t timer_heap_next_ms(const struct timer_heap *heap)
{
    return heap->root != NULL ? heap->root->due_ms : INT64_MAX;
}

void timer_heap_fire(struct timer_heap *heap, int64_t now_ms)
{
    while (heap->root != NULL && heap->root->due_ms <= now_ms) {
        struct timer *timer = heap->root;
        void (*fire)(struct timer *) = timer->fire;
        timer_heap_cancel(heap, timer);
        fire(timer);
    }
}
