#include "common/net/lookup.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/descriptor.h"
#include "common/base/thread.h"

struct lookup {
    atomic_int holders;
    atomic_bool is_done;
    int wakeup;
    struct address address;
    struct socket_addresses found;
    muster_error error;
};

static void *look_up(void *context)
{
    struct lookup *lookup = context;
    address_resolve(&lookup->address, &lookup->found, &lookup->error);
    lookup->is_done = true;
    descriptor_wakeup_signal(lookup->wakeup);
    lookup_free(lookup);
    return NULL;
}

muster_status lookup_new(const struct address *address, struct lookup **out, muster_error *error)
{
    struct lookup *lookup = calloc(1, sizeof *lookup);
    if (lookup == NULL)
        return error_no_memory(error);
    lookup->holders = 2;
    lookup->address = *address;
    lookup->wakeup = descriptor_wakeup_new();

    pthread_t thread;
    const muster_status status =
        lookup->wakeup >= 0
            ? thread_start(&thread, "muster-lookup", look_up, lookup, error)
            : error_system(error, MUSTER_UNAVAILABLE, errno, "look up %s", address->host);
    if (status != MUSTER_OK) {
        descriptor_close(lookup->wakeup);
        free(lookup);
        return status;
    }
    pthread_detach(thread);
    *out = lookup;
    return MUSTER_OK;
}

int lookup_descriptor(const struct lookup *lookup)
{
    return lookup->wakeup;
}

muster_status lookup_result(struct lookup *lookup, struct socket_addresses *out,
                            muster_error *error)
{
    if (!lookup->is_done)
        return error_set(error, MUSTER_UNAVAILABLE, "look up %s: no answer", lookup->address.host);
    *out = lookup->found;
    return out->count > 0 ? MUSTER_OK : error_copy(error, &lookup->error);
}

void lookup_free(struct lookup *lookup)
{
    if (lookup == NULL || --lookup->holders > 0)
        return;
    descriptor_close(lookup->wakeup);
    free(lookup);
}
