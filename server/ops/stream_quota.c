#include "server/ops/stream_quota.h"

#include <stdlib.h>

#include "common/base/limits.h"

struct stream_holder {
    struct stream_quota *quota;
    size_t count;
    struct identity_text name;
};

muster_status stream_quota_take(struct stream_quota *quota, const struct identity *identity,
                                struct stream_holder **out, muster_error *error)
{
    const struct identity_text name = identity_format(identity);
    struct stream_holder *holder =
        INDEX_FIND(&quota->holders_by_name, name.text, struct stream_holder, name);
    if (holder != NULL && holder->count >= LIMIT_STANDARD_STREAMS_OF_CALLER)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "%s already has the limit of %d health and reflection streams", name.text,
                         LIMIT_STANDARD_STREAMS_OF_CALLER);
    if (quota->count >= LIMIT_STANDARD_STREAMS)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the daemon has its limit of %d health and reflection streams",
                         LIMIT_STANDARD_STREAMS);
    if (holder == NULL) {
        holder = malloc(sizeof *holder);
        if (holder != NULL)
            *holder = (struct stream_holder){.quota = quota, .name = name};
        if (holder == NULL || !index_add(&quota->holders_by_name, holder->name.text)) {
            free(holder);
            return error_no_memory(error);
        }
    }
    holder->count++;
    quota->count++;
    *out = holder;
    return MUSTER_OK;
}

void stream_quota_give_back(struct stream_holder *holder)
{
    holder->quota->count--;
    if (--holder->count == 0) {
        index_remove(&holder->quota->holders_by_name, holder->name.text);
        free(holder);
    }
}
