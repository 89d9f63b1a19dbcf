#include "client/node/probe.h"

#include <errno.h>
#include <stdlib.h>

#include "client/node/control.h"
#include "client/node/node_state.h"
#include "client/node/scheduler_call.h"
#include "common/base/descriptor.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/net/backoff.h"
#include "common/net/dialer.h"
#include "common/net/loop.h"

/* A dying process may close its port a moment after its stream, so one dial is not enough. */
enum {
    MOST_PROBES = 8,
    ATTEMPTS = 6
};

struct probe {
    struct list_entry entry;
    muster_node *node;
    char node_id[LIMIT_NAME_BYTES + 1];
    char address_text[LIMIT_ADDRESS_BYTES + 1];
    struct address address;
    struct dialer *dialer;
    struct event *again;
    struct backoff backoff;
    int attempts;
};

static void probe_free(struct probe *probe)
{
    list_remove(&probe->entry);
    dialer_free(probe->dialer);
    loop_event_free(probe->again);
    free(probe);
}

static void on_dialled(void *context, int fd, const muster_error *error)
{
    struct probe *probe = context;
    const bool is_refused = fd < 0 && error->os_errno == ECONNREFUSED;
    descriptor_close(fd);
    if (is_refused) {
        Muster__V1__ReportRefusalRequest request = MUSTER__V1__REPORT_REFUSAL_REQUEST__INIT;
        request.lease = probe->node->lease;
        request.node_id = probe->node_id;
        request.address = probe->address_text;
        node_send_once(probe->node, &method_report_refusal, &request.base);
    }
    if (is_refused || ++probe->attempts == ATTEMPTS)
        probe_free(probe);
    else
        loop_after(probe->again, backoff_next_ms(&probe->backoff));
}

static void on_again(int fd UNUSED, short events UNUSED, void *context)
{
    struct probe *probe = context;
    dialer_free(probe->dialer);
    probe->dialer =
        dialer_new(control_loop(probe->node->control), &probe->address, on_dialled, probe);
    if (probe->dialer == NULL)
        probe_free(probe);
}

void probe_start(muster_node *node, struct list *probes, const char *node_id, const char *address)
{
    struct probe *probe = probes->count < MOST_PROBES ? calloc(1, sizeof *probe) : NULL;
    if (probe == NULL)
        return;
    probe->node = node;
    probe->again = evtimer_new(control_loop(node->control), on_again, probe);
    list_append(probes, &probe->entry, probe);
    if (probe->again != NULL && TEXT_COPY(probe->node_id, node_id) &&
        TEXT_COPY(probe->address_text, address) &&
        address_parse(address, ADDRESS_DIAL, &probe->address, NULL) == MUSTER_OK &&
        probe->address.port > 0)
        loop_soon(probe->again);
    else
        probe_free(probe);
}

void probe_stop_all(struct list *probes)
{
    while (probes->count > 0)
        probe_free(list_first(probes));
}
