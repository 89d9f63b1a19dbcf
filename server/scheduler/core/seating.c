/* Which rank each member of a group gets. */
#include "server/scheduler/core/parts.h"

#include <stdlib.h>
#include <string.h>

/* Where the device stands in the ring order, or that order's size. */
static size_t place_in_ring(const struct seating *seating, int32_t device)
{
    size_t place = 0;
    while (place < seating->ring_size && seating->ring_order[place] != device)
        place++;
    return place;
}

static muster_status check_alone(const struct group_request *request, muster_error *error)
{
    const struct seating *seating = &request->seating;
    if (group_is_world_key(request->key) &&
        (request->has_device || request->has_rank || seating->ring_size + seating->link_count > 0))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the world has the job's ranks; devices and chosen ranks need a key");
    if (seating->device < 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "device is %d; it must not be negative",
                         seating->device);
    if (request->has_rank && (seating->rank < 0 || seating->rank >= request->size))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "rank is %d, but the ranks are 0 to %d",
                         seating->rank, request->size - 1);
    for (size_t i = 0; i < seating->ring_size; i++) {
        if (place_in_ring(seating, seating->ring_order[i]) != i)
            return error_set(error, MUSTER_INVALID_ARGUMENT, "the ring order has device %d twice",
                             seating->ring_order[i]);
    }
    if (seating->ring_size > 0 && place_in_ring(seating, seating->device) == seating->ring_size)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the ring order lacks the caller's own device, %d", seating->device);
    return MUSTER_OK;
}

static bool rings_agree(const struct seating *a, const struct seating *b)
{
    if (a->ring_size > 0 && b->ring_size > 0)
        return a->ring_size == b->ring_size &&
               memcmp(a->ring_order, b->ring_order, a->ring_size * sizeof a->ring_order[0]) == 0;
    const struct seating *giver = a->ring_size > 0 ? a : b;
    return giver->ring_size == 0 ||
           place_in_ring(giver, (giver == a ? b : a)->device) < giver->ring_size;
}

static muster_status check_beside(const struct node *node, const struct seating *seating,
                                  const struct waiter *other, muster_error *error)
{
    const struct seating *theirs = &other->seating;
    if (other->node == node && theirs->device == seating->device)
        return MUSTER_OK;
    if (strcmp(seating->device_type, theirs->device_type) != 0)
        return error_blame(
            error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
            "the device type is \"%s\", but the group is forming with \"%s\", as %s asked",
            seating->device_type, theirs->device_type, node_label_of(other->node).text);
    if ((seating->rank >= 0) != (theirs->rank >= 0))
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
                           "all members choose their ranks or none does, and %s %s",
                           node_label_of(other->node).text, theirs->rank >= 0 ? "did" : "did not");
    if (seating->rank >= 0 && seating->rank == theirs->rank)
        return error_set(error, MUSTER_ALREADY_EXISTS, "rank %d of the group is taken by %s",
                         seating->rank, node_label_of(other->node).text);
    if (other->node == node && !rings_agree(seating, theirs))
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
                           "devices %d and %d of this node do not fit one ring order",
                           theirs->device, seating->device);
    return MUSTER_OK;
}

muster_status seating_check(const struct node *node, const struct group *group,
                            const struct group_request *request, muster_error *error)
{
    muster_status status = check_alone(request, error);
    if (group == NULL)
        return status;
    /* The others agree among themselves, so a few stand for all. The first few may be the caller's
     * own earlier requests. */
    size_t left = LIMIT_NODE_WAITERS + 1;
    for (const struct waiter *other = list_first(&group->waiters);
         status == MUSTER_OK && other != NULL && left > 0;
         other = list_next(&other->in_queue), left--)
        status = check_beside(node, &request->seating, other, error);
    /* All waiters that have one rank are of one member. */
    char prefix[16] = "";
    text_append(prefix, sizeof prefix, "%d ", request->seating.rank);
    const struct waiter *rival =
        INDEX_NEXT(&group->waiters_by_rank, prefix, "", struct waiter, rank_key);
    if (status == MUSTER_OK && rival != NULL)
        status = check_beside(node, &request->seating, rival, error);
    LIST_EACH (const struct waiter, sibling, &node->waiters, in_node) {
        if (status == MUSTER_OK && sibling->group == group)
            status = check_beside(node, &request->seating, sibling, error);
    }
    return status;
}

bool seating_claim_rank(struct group *group, struct waiter *waiter)
{
    if (waiter->seating.rank < 0)
        return true;
    text_append(waiter->rank_key, sizeof waiter->rank_key, "%d %p", waiter->seating.rank,
                (void *)waiter);
    return index_add(&group->waiters_by_rank, waiter->rank_key);
}

/* Writes why, if some waiter's ring order names a device that has not asked. */
static const struct waiter *find_gap(const struct group *group, muster_error *why)
{
    LIST_EACH (const struct waiter, waiter, &group->waiters, in_queue) {
        for (size_t i = 0; i < waiter->seating.ring_size; i++) {
            const int32_t device = waiter->seating.ring_order[i];
            if (device < 0 || waiter_find(waiter->node, group, device) == NULL) {
                error_set(why, MUSTER_INVALID_ARGUMENT,
                          "the ring order has device %d, which is no member of the group", device);
                return waiter;
            }
        }
    }
    return NULL;
}

void seating_refuse_gaps(struct group *group)
{
    muster_error why;
    for (const struct waiter *faulty; (faulty = find_gap(group, &why)) != NULL;) {
        const struct node *node = faulty->node;
        for (struct waiter *waiter; (waiter = waiter_find(node, group, ANY_DEVICE)) != NULL;)
            waiter_refuse(waiter, &why);
    }
}

static int compare_waiters(const void *a_pointer, const void *b_pointer)
{
    const struct waiter *a = *(const struct waiter *const *)a_pointer;
    const struct waiter *b = *(const struct waiter *const *)b_pointer;
    if (a->seating.rank >= 0)
        return a->seating.rank - b->seating.rank;
    if (a->node == b->node)
        return a->seating.device - b->seating.device;
    const int by_host =
        a->group->world_of == 0 ? text_compare_natural(a->node->locality, b->node->locality) : 0;
    if (by_host != 0)
        return by_host;
    return a->node->role != b->node->role ? (int)a->node->role - (int)b->node->role
                                          : a->node->rank - b->node->rank;
}

static int32_t declared_strength(const struct seating *from, const struct seating *to)
{
    int32_t strength = 0;
    for (size_t i = 0; i < from->link_count; i++) {
        if (from->links[i].device == to->device)
            strength = MAX(strength, from->links[i].strength);
    }
    return strength;
}

/* Higher is sooner. A link counts whichever end declared it. */
static int64_t appeal(const struct seating *ring, const struct seating *previous,
                      const struct seating *next)
{
    if (ring != NULL)
        return -(int64_t)place_in_ring(ring, next->device);
    return previous != NULL
               ? MAX(declared_strength(previous, next), declared_strength(next, previous))
               : 0;
}

/* They come in the order of their devices, and those not yet placed stay in it, to settle ties. */
static void order_devices(const struct waiter **waiters, size_t count)
{
    const struct seating *ring = NULL;
    for (size_t i = 0; i < count; i++)
        ring = waiters[i]->seating.ring_size > 0 ? &waiters[i]->seating : ring;

    for (size_t placed = 0; placed + 1 < count; placed++) {
        const struct seating *previous = placed > 0 ? &waiters[placed - 1]->seating : NULL;
        size_t best = placed;
        for (size_t i = placed + 1; i < count; i++) {
            if (appeal(ring, previous, &waiters[i]->seating) >
                appeal(ring, previous, &waiters[best]->seating))
                best = i;
        }
        const struct waiter *chosen = waiters[best];
        memmove(waiters + placed + 1, waiters + placed, (best - placed) * sizeof *waiters);
        waiters[placed] = chosen;
    }
}

void seating_order(const struct waiter **waiters, size_t count)
{
    qsort(waiters, count, sizeof *waiters, compare_waiters);
    for (size_t first = 0, end = 0; first < count && waiters[first]->seating.rank < 0;
         first = end) {
        while (end < count && waiters[end]->node == waiters[first]->node)
            end++;
        order_devices(waiters + first, end - first);
    }
}
