#include "client/nccl_plugin/networks.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>

#include "common/base/list.h"
#include "common/base/text.h"

/* Numbers start far above any traffic class that a program would set for another network. */
enum {
    FIRST_NUMBER = 1 << 30
};

struct network {
    struct plugin_network given;
    struct list_entry entry;
    int32_t number;
    /* Its streams, and one more while it is attached. */
    size_t users;
};

static struct {
    pthread_mutex_t mutex;
    struct list attached; /* The oldest is first. */
    int32_t next_number;
    uint64_t process_id;
} all = {.mutex = PTHREAD_MUTEX_INITIALIZER, .next_number = FIRST_NUMBER};

/* A forked child has none of the networks' threads or sockets. */
static void forget_in_child(void)
{
    all.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    all.attached = (struct list){0};
    all.process_id = 0;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

uint64_t networks_process_id(void)
{
    pthread_mutex_lock(&all.mutex);
    if (all.process_id == 0 && getentropy(&all.process_id, sizeof all.process_id) != 0)
        all.process_id = 0;
    const uint64_t id = all.process_id;
    pthread_mutex_unlock(&all.mutex);
    return id;
}

int32_t networks_attach(const struct plugin_network *given)
{
    struct network *network = calloc(1, sizeof *network);
    if (network == NULL)
        return 0;
    network->given = *given;
    network->users = 1;
    pthread_mutex_lock(&all.mutex);
    const int32_t number = network->number = all.next_number++;
    list_append(&all.attached, &network->entry, network);
    pthread_mutex_unlock(&all.mutex);
    return number;
}

static void release(struct network *network)
{
    pthread_mutex_lock(&all.mutex);
    const bool is_last = --network->users == 0;
    pthread_mutex_unlock(&all.mutex);
    if (!is_last)
        return;
    network->given.calls->free(network->given.multiplexer);
    free(network->given.process_ids);
    free(network);
}

static struct network *find_by_number(int32_t number)
{
    LIST_EACH (struct network, network, &all.attached, entry) {
        if (network->number == number)
            return network;
    }
    return NULL;
}

void networks_detach(int32_t number)
{
    pthread_mutex_lock(&all.mutex);
    struct network *network = find_by_number(number);
    if (network != NULL)
        list_remove(&network->entry);
    pthread_mutex_unlock(&all.mutex);
    if (network != NULL)
        release(network);
}

bool networks_is_empty(void)
{
    pthread_mutex_lock(&all.mutex);
    const bool is_empty = all.attached.count == 0;
    pthread_mutex_unlock(&all.mutex);
    return is_empty;
}

/* Gives the process's lowest rank in the network, or -1. Any of its ranks would do, since a
 * listener belongs to the whole process. */
static int32_t find_rank(const struct network *network, uint64_t process_id)
{
    for (int32_t rank = 0; rank < network->given.size; rank++) {
        if (network->given.process_ids[rank] == process_id)
            return rank;
    }
    return -1;
}

static void hold(struct network *network, struct network_stream *stream)
{
    network->users++;
    stream->network = network;
    stream->calls = network->given.calls;
}

muster_status networks_open(int traffic_class, uint64_t process_id, uint64_t number,
                            struct network_stream *out, muster_error *error)
{
    muster_status status =
        error_set(error, MUSTER_FAILED_PRECONDITION,
                  "NCCL's peer is not a member of this job, or of a communicator that is attached "
                  "here. To use NCCL outside the job, give `muster run --transport plaintext`");
    pthread_mutex_lock(&all.mutex);
    const struct network *reserved = find_by_number(traffic_class);
    LIST_EACH (struct network, network, &all.attached, entry) {
        const struct plugin_network *given = &network->given;
        const bool may_serve = reserved != NULL ? network == reserved : !given->is_reserved;
        const int32_t rank = may_serve ? find_rank(network, process_id) : -1;
        if (rank >= 0)
            status = given->calls->open(given->multiplexer, rank, number, &out->stream, error);
        if (status == MUSTER_OK) {
            hold(network, out);
            break;
        }
    }
    pthread_mutex_unlock(&all.mutex);
    return status;
}

muster_status networks_accept(uint64_t number, int64_t waited_ms, struct network_stream *out,
                              muster_error *error)
{
    muster_status status = MUSTER_FAILED_PRECONDITION;
    bool may_come = false;
    out->stream = NULL;
    pthread_mutex_lock(&all.mutex);
    if (all.attached.count == 0)
        error_set(error, status, "no communicator is attached any more");
    LIST_EACH (struct network, network, &all.attached, entry) {
        const struct plugin_network *given = &network->given;
        status = given->calls->accept(given->multiplexer, number, &out->stream, error);
        if (status == MUSTER_OK && out->stream == NULL && waited_ms >= given->accept_timeout_ms)
            status = error_blame(error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                                 "no rank has connected for %s",
                                 text_duration(given->accept_timeout_ms).text);
        may_come |= status == MUSTER_OK;
        if (out->stream != NULL) {
            hold(network, out);
            break;
        }
    }
    pthread_mutex_unlock(&all.mutex);
    return may_come ? MUSTER_OK : status;
}

void networks_close(const struct network_stream *stream)
{
    stream->calls->close(stream->stream);
    release(stream->network);
}
