/* A list of members that came from a peer counts only if it is the scheduler's. */
#include <stdlib.h>

#include "client/mesh/mesh_members.h"
#include "common/protocol/scheduler/member_list.h"
#include "common/rpc/message.h"
#include "tests/support/unit.h"

enum {
    SIZE = 3
};

static Muster__V1__Member members[SIZE];

static void fill(void)
{
    static char *const names[SIZE] = {"a", "b", "c"};
    for (int32_t rank = 0; rank < SIZE; rank++) {
        muster__v1__member__init(&members[rank]);
        members[rank].rank = rank;
        members[rank].node_id = members[rank].address = members[rank].fingerprint = names[rank];
    }
}

/* Offers rank 1 the first `count` members as they are now, and mends them. */
static muster_status offer(size_t count)
{
    static muster_node node;
    Muster__V1__Member *pointers[SIZE] = {&members[0], &members[1], &members[2]};
    Muster__V1__ListMembersResponse whole = MUSTER__V1__LIST_MEMBERS_RESPONSE__INIT;
    struct buffer list = {0};
    whole.members = pointers;
    whole.n_members = count;
    REQUIRE(message_encode(&whole.base, &list) && control_new(&node.control, NULL) == MUSTER_OK);

    fill();
    char text[MEMBERS_DIGEST_DIGITS + 1];
    struct members_digest digest = members_digest_begin();
    for (size_t rank = 0; rank < SIZE; rank++)
        members_digest_add(&digest, &members[rank]);
    REQUIRE(members_digest_end(&digest, text));
    Muster__V1__CompleteGroupResponse group = MUSTER__V1__COMPLETE_GROUP_RESPONSE__INIT;
    group.members_digest = text;
    group.neighbours = pointers;
    group.n_neighbours = 1;
    struct peer peers[LANE_COUNT * SIZE];
    struct mesh mesh = {&node, .rank = 1, SIZE, .peers = peers, .arena = MESSAGE_ARENA_INIT};
    CHECK_NUMBER(mesh_read_members(&mesh, &group, NULL), MUSTER_OK);
    CHECK(peers[0].is_known && !peers[2].is_known);

    const muster_status status = mesh_take_list(&mesh, &list, NULL);
    CHECK_TEXT(mesh_peer(&mesh, LANE_INCOMING, 2)->fingerprint, status == MUSTER_OK ? "c" : "");
    arena_fini(&mesh.arena);
    buffer_fini(&list);
    control_free(node.control);
    return status;
}

#define CHECK_REFUSED(change)                                                                      \
    change;                                                                                        \
    CHECK_NUMBER(offer(SIZE), MUSTER_DATA_LOSS)

static void any_change_is_noticed(void)
{
    fill();
    CHECK_NUMBER(offer(SIZE), MUSTER_OK);
    CHECK_NUMBER(offer(SIZE - 1), MUSTER_DATA_LOSS);
    CHECK_REFUSED(members[2].fingerprint = "a");
    CHECK_REFUSED(members[2].address = "a");
    CHECK_REFUSED(members[2].node_id = "a");
    CHECK_REFUSED(members[2].locality = "a");
    CHECK_REFUSED(members[2].rank = 7);
    CHECK_REFUSED(members[2].step = 1);
    CHECK_REFUSED(members[2].task = 1);
    CHECK_REFUSED(members[2].device = 1);
    CHECK_REFUSED((members[2].address = "cc", members[2].fingerprint = ""));
}

UNIT_MAIN(CASE(any_change_is_noticed))
