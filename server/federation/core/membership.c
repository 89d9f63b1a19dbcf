#include "server/federation/core/membership.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"

static bool is_present(const struct member_server *member, const struct present_server *present,
                       size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (present[i].id == member->id ||
            (!present[i].has_instance && strcmp(present[i].node_id, member->node_id) == 0))
            return true;
    }
    return false;
}

muster_status membership_check_present(const struct membership *membership,
                                       const struct present_server *present, size_t count,
                                       muster_error *error)
{
    const char *first = NULL;
    size_t missing = 0;
    for (size_t i = 0; i < membership->count; i++) {
        if (!is_present(&membership->servers[i], present, count) && missing++ == 0)
            first = membership->servers[i].node_id;
    }
    if (first == NULL)
        return MUSTER_OK;
    char others[32] = "";
    if (missing > 1)
        text_append(others, sizeof others, " and %zu more", missing - 1);
    return error_set(error, MUSTER_FAILED_PRECONDITION,
                     "server \"%.64s\"%s may have a later state, and must join first; to give that "
                     "up and go on from this one, restart with --recover %" PRIu64,
                     first, others, membership->term);
}
