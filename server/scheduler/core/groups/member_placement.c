#include "server/scheduler/core/groups/member_placement.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "server/scheduler/core/groups/group.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/waiter.h"

/* Returns the device's position in the ring order, or the order's size if it is not there. */
static size_t place_in_ring(const struct member_placement *placement, int32_t device)
{
    size_t place = 0;
    while (place < placement->ring_size && placement->ring_order[place] != device)
        place++;
    return place;
}

static muster_status check_alone(const struct group_request *request, muster_error *error)
{
    const struct member_placement *placement = &request->placement;
    if (group_is_world_key(request->key) && (request->has_device || request->has_rank ||
                                             placement->ring_size + placement->link_count > 0))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the world has the job's ranks; devices and chosen ranks need a key");
    if (placement->device < 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "device is %d; it must not be negative",
                         placement->device);
    if (request->has_rank && (placement->rank < 0 || placement->rank >= request->size))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "rank is %d, but the ranks are 0 to %d",
                         placement->rank, request->size - 1);
    for (size_t i = 0; i < placement->ring_size; i++) {
        if (place_in_ring(placement, placement->ring_order[i]) != i)
            return error_set(error, MUSTER_INVALID_ARGUMENT, "the ring order has device %d twice",
                             placement->ring_order[i]);
    }
    if (placement->ring_size > 0 &&
        place_in_ring(placement, placement->device) == placement->ring_size)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the ring order lacks the caller's own device, %d", placement->device);
    return MUSTER_OK;
}

static bool rings_agree(const struct member_placement *a, const struct member_placement *b)
{
    if (a->ring_size > 0 && b->ring_size > 0)
        return a->ring_size == b->ring_size &&
               memcmp(a->ring_order, b->ring_order, a->ring_size * sizeof a->ring_order[0]) == 0;
    const struct member_placement *giver = a->ring_size > 0 ? a : b;
    return giver->ring_size == 0 ||
           place_in_ring(giver, (giver == a ? b : a)->device) < giver->ring_size;
}

static muster_status check_beside(const struct node *node, const struct member_placement *placement,
                                  const struct waiter *other, muster_error *error)
{
    const struct member_placement *theirs = &other->placement;
    if (other->node == node && theirs->device == placement->device)
        return MUSTER_OK;
    if (strcmp(placement->device_type, theirs->device_type) != 0)
        return error_blame(
            error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
            "the device type is \"%s\", but the group is forming with \"%s\", as %s asked",
            placement->device_type, theirs->device_type, node_label_of(other->node).text);
    if ((placement->rank >= 0) != (theirs->rank >= 0))
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
                           "all members choose their ranks or none does, and %s %s",
                           node_label_of(other->node).text, theirs->rank >= 0 ? "did" : "did not");
    if (placement->rank >= 0 && placement->rank == theirs->rank)
        return error_set(error, MUSTER_ALREADY_EXISTS, "rank %d of the group is taken by %s",
                         placement->rank, node_label_of(other->node).text);
    if (other->node == node && !rings_agree(placement, theirs))
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
                           "devices %d and %d of this node do not fit one ring order",
                           theirs->device, placement->device);
    return MUSTER_OK;
}

muster_status member_placement_check(const struct node *node, const struct group *group,
                                     const struct group_request *request, muster_error *error)
{
    muster_status status = check_alone(request, error);
    if (group == NULL)
        return status;
    /* The waiters agree among themselves, so checking a few is enough. The first few may be the
     * caller's own earlier requests. */
    size_t left = LIMIT_NODE_WAITERS + 1;
    for (const struct waiter *other = list_first(&group->waiters);
         status == MUSTER_OK && other != NULL && left > 0;
         other = list_next(&other->in_queue), left--)
        status = check_beside(node, &request->placement, other, error);
    /* All waiters that chose the same rank belong to one member, so checking one is enough. */
    char prefix[16] = "";
    text_append(prefix, sizeof prefix, "%d ", request->placement.rank);
    const struct waiter *rival =
        INDEX_NEXT(&group->waiters_by_rank, prefix, "", struct waiter, rank_key);
    if (status == MUSTER_OK && rival != NULL)
        status = check_beside(node, &request->placement, rival, error);
    LIST_EACH (const struct waiter, sibling, &node->waiters, in_node) {
        if (status == MUSTER_OK && sibling->group == group)
            status = check_beside(node, &request->placement, sibling, error);
    }
    return status;
}

bool member_placement_claim_rank(struct group *group, struct waiter *waiter)
{
    if (waiter->placement.rank < 0)
        return true;
    text_append(waiter->rank_key, sizeof waiter->rank_key, "%d %p", waiter->placement.rank,
                (void *)waiter);
    return index_add(&group->waiters_by_rank, waiter->rank_key);
}

/* Returns a waiter whose ring order names a device that has not asked, and says so in `why`.
 * Returns NULL if there is none. */
static const struct waiter *find_gap(const struct group *group, muster_error *why)
{
    LIST_EACH (const struct waiter, waiter, &group->waiters, in_queue) {
        for (size_t i = 0; i < waiter->placement.ring_size; i++) {
            const int32_t device = waiter->placement.ring_order[i];
            if (device < 0 || waiter_find(waiter->node, group, device) == NULL) {
                error_set(why, MUSTER_INVALID_ARGUMENT,
                          "the ring order has device %d, which is no member of the group", device);
                return waiter;
            }
        }
    }
    return NULL;
}

void member_placement_refuse_gaps(struct group *group)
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
    if (a->placement.rank >= 0)
        return a->placement.rank - b->placement.rank;
    if (a->node == b->node)
        return a->placement.device - b->placement.device;
    const int by_host =
        a->group->world_of == 0 ? text_compare_natural(a->node->locality, b->node->locality) : 0;
    if (by_host != 0)
        return by_host;
    return a->node->role != b->node->role ? (int)a->node->role - (int)b->node->role
                                          : a->node->rank - b->node->rank;
}

static int32_t declared_strength(const struct member_placement *from,
                                 const struct member_placement *to)
{
    int32_t strength = 0;
    for (size_t i = 0; i < from->link_count; i++) {
        if (from->links[i].device == to->device)
            strength = MAX(strength, from->links[i].strength);
    }
    return strength;
}

/* Scores a device as the next in order; the highest score wins. A link counts whichever end
 * declared it. */
static int64_t priority_of(const struct member_placement *ring,
                           const struct member_placement *previous,
                           const struct member_placement *next)
{
    if (ring != NULL)
        return -(int64_t)place_in_ring(ring, next->device);
    return previous != NULL
               ? MAX(declared_strength(previous, next), declared_strength(next, previous))
               : 0;
}

/* Orders the devices of one node. They come sorted by number, and those not yet placed stay in that
 * order, which settles ties. */
static void order_devices(const struct waiter **waiters, size_t count)
{
    const struct member_placement *ring = NULL;
    for (size_t i = 0; i < count; i++)
        ring = waiters[i]->placement.ring_size > 0 ? &waiters[i]->placement : ring;

    for (size_t placed = 0; placed + 1 < count; placed++) {
        const struct member_placement *previous =
            placed > 0 ? &waiters[placed - 1]->placement : NULL;
        size_t best = placed;
        for (size_t i = placed + 1; i < count; i++) {
            if (priority_of(ring, previous, &waiters[i]->placement) >
                priority_of(ring, previous, &waiters[best]->placement))
                best = i;
        }
        const struct waiter *chosen = waiters[best];
        memmove(waiters + placed + 1, waiters + placed, (best - placed) * sizeof *waiters);
        waiters[placed] = chosen;
    }
}

void member_placement_order(const struct waiter **waiters, size_t count)
{
    qsort(waiters, count, sizeof *waiters, compare_waiters);
    for (size_t first = 0, end = 0; first < count && waiters[first]->placement.rank < 0;
         first = end) {
        while (end < count && waiters[end]->node == waiters[first]->node)
            end++;
        order_devices(waiters + first, end - first);
    }
}
