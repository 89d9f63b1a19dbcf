/* NCCL's network interface, on the streams of client/multiplexer.
 *
 * Each of NCCL's connections is one stream. A listener is only a number, and its handle holds that
 * number and the process's id. Handles travel over NCCL's own sockets, so they hold no address and
 * no secret: the link to a member is opened and authenticated as any other is. */
#include <assert.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "client/nccl_plugin/nccl_net.h"
#include "client/nccl_plugin/networks.h"
#include "client/nccl_plugin/own_node.h"
#include "common/base/clock.h"
#include "common/base/limits.h"
#include "common/base/stopwatch.h"

#define EXPORTED __attribute__((visibility("default")))

/* It is a wire format. */
struct handle {
    char format[16];
    uint64_t process_id;
    uint64_t number;
};

static const char handle_format[16] = "muster handle 1";

struct net_listener {
    uint64_t number;
    struct stopwatch waited; /* It starts at the first try to accept. */
};

struct net_request {
    struct net_connection *connection;
    struct stream_request *started; /* This is NULL while the request is free. */
    uintptr_t data;
};

struct net_connection {
    struct network_stream stream;
    bool is_closed; /* The stream has been closed, although NCCL has not closed the connection. */
    uint64_t started;
    struct net_request requests[LIMIT_STREAM_REQUESTS];
};

struct net_memory {
    uintptr_t start;
    size_t size;
};

static_assert(sizeof(struct handle) <= NET_HANDLE_BYTES, "NCCL's room for a handle");
static_assert((int)LIMIT_STREAM_REQUESTS >= NET_REQUESTS, "NCCL's requests in flight");

static net_logger *_Atomic logger;
static _Atomic uint64_t listeners_made;

/* NCCL keeps the last warning as the text of its error, which is how the cause reaches the user. */
static net_result fail(const char *what, const muster_error *error)
{
    net_logger *log = logger;
    if (log != NULL)
        log(NET_LOG_WARNING, (unsigned long)NET_LOG_ALL_PARTS, "muster", 0, "Muster: %s: %s", what,
            error->message);
    if (error->status == MUSTER_INVALID_ARGUMENT || error->status == MUSTER_FAILED_PRECONDITION)
        return NET_INVALID_USAGE;
    return error->rank >= 0 ? NET_REMOTE_ERROR : NET_SYSTEM_ERROR;
}

static net_result refuse(const char *what, const char *why)
{
    muster_error error;
    error_set(&error, MUSTER_INVALID_ARGUMENT, "%s", why);
    return fail(what, &error);
}

static net_result fail_for_memory(const char *what)
{
    muster_error error;
    error_no_memory(&error);
    return fail(what, &error);
}

/* Across hosts, every rank must join now, since some of them will never listen. On one host NCCL
 * seldom needs a network at all, so the plug-in joins only if it listens. A failure shows then,
 * too. */
static net_result init(net_logger *given, void *profiler UNUSED)
{
    const char *hosts = getenv("GROUP_WORLD_SIZE");
    logger = given;
    if (hosts == NULL || strcmp(hosts, "1") != 0)
        own_node_provide(&(bool){false}, NULL);
    return NET_SUCCESS;
}

static net_result count_devices(int *count)
{
    *count = 1;
    return NET_SUCCESS;
}

/* With host memory alone, NCCL stages the GPU's data itself. Without a PCI path, it takes the
 * device to be far from every GPU. On most machines, that keeps it from its LL128 protocol, which
 * needs 128 bytes to arrive at once. */
static net_result get_properties(int device, struct net_properties *properties)
{
    *properties = (struct net_properties){.name = PLUGIN_NETWORK_NAME,
                                          .memory_kinds = NET_HOST_MEMORY,
                                          .megabits_per_s = 25000,
                                          .most_connections = INT_MAX,
                                          .most_grouped_receives = 1,
                                          .part_count = 1,
                                          .most_message_bytes = LIMIT_NCCL_MESSAGE_BYTES,
                                          .most_collective_bytes = LIMIT_NCCL_MESSAGE_BYTES};
    return device == 0 ? NET_SUCCESS : refuse("describe a device", "there is only device 0");
}

static net_result listen_for_peer(int device UNUSED, void *out_handle, void **out)
{
    muster_error error;
    if (own_node_provide(&(bool){false}, &error) != MUSTER_OK)
        return fail("listen", &error);
    struct net_listener *listener = *out = calloc(1, sizeof *listener);
    if (listener == NULL)
        return fail_for_memory("listen");
    listener->number = ++listeners_made;
    struct handle handle = {.process_id = networks_process_id(), .number = listener->number};
    memcpy(handle.format, handle_format, sizeof handle_format);
    memset(out_handle, 0, NET_HANDLE_BYTES);
    memcpy(out_handle, &handle, sizeof handle);
    return NET_SUCCESS;
}

static net_result give_connection(const char *what, const struct network_stream *stream, void **out)
{
    struct net_connection *connection = *out = calloc(1, sizeof *connection);
    if (connection == NULL) {
        networks_close(stream);
        return fail_for_memory(what);
    }
    connection->stream = *stream;
    return NET_SUCCESS;
}

/* Once there is a network, the connection is ready at once. Its link opens in the background, if it
 * is not open already. */
static net_result connect_to_peer(int device UNUSED, struct net_config *config, void *given_handle,
                                  void **out, void *offload UNUSED)
{
    struct handle handle;
    struct network_stream stream;
    muster_error error;
    *out = NULL;
    memcpy(&handle, given_handle, sizeof handle);
    if (memcmp(handle.format, handle_format, sizeof handle_format) != 0)
        return refuse("connect", "the peer does not use this plug-in; every rank must have the "
                                 "same transport");
    bool is_ready;
    if (own_node_provide(&is_ready, &error) != MUSTER_OK)
        return fail("connect", &error);
    if (!is_ready)
        return NET_SUCCESS;
    if (networks_open(config != NULL ? config->traffic_class : NET_NO_TRAFFIC_CLASS,
                      handle.process_id, handle.number, &stream, &error) != MUSTER_OK)
        return fail("connect", &error);
    return give_connection("connect", &stream, out);
}

static net_result accept_peer(void *given, void **out, void *offload UNUSED)
{
    struct net_listener *listener = given;
    struct network_stream stream;
    muster_error error;
    *out = NULL;
    bool is_ready;
    if (own_node_provide(&is_ready, &error) != MUSTER_OK)
        return fail("accept", &error);
    if (!is_ready)
        return NET_SUCCESS;
    if (listener->waited.read_ns == 0)
        listener->waited = stopwatch_start(clock_now_ns());
    const int64_t waited_ms = stopwatch_read_ns(&listener->waited, clock_now_ns(), false) / 1000000;
    if (networks_accept(listener->number, waited_ms, &stream, &error) != MUSTER_OK)
        return fail("accept", &error);
    return stream.stream != NULL ? give_connection("accept", &stream, out) : NET_SUCCESS;
}

static net_result register_memory(void *connection UNUSED, void *data, size_t size, int kind,
                                  void **out)
{
    if (kind != NET_HOST_MEMORY)
        return refuse("register memory", "it is not the host's memory");
    struct net_memory *memory = *out = malloc(sizeof *memory);
    if (memory == NULL)
        return fail_for_memory("register memory");
    *memory = (struct net_memory){(uintptr_t)data, size};
    return NET_SUCCESS;
}

static void close_stream(struct net_connection *connection)
{
    if (!connection->is_closed)
        networks_close(&connection->stream);
    connection->is_closed = true;
}

/* When NCCL aborts, it deregisters its buffers and frees them before it closes the connection. So a
 * request that still uses the memory must be dropped now. */
static net_result deregister_memory(void *given, void *given_memory)
{
    struct net_connection *connection = given;
    struct net_memory *memory = given_memory;
    for (size_t i = 0; memory != NULL && i < LIMIT_STREAM_REQUESTS; i++) {
        const struct net_request *request = &connection->requests[i];
        if (request->started != NULL && request->data - memory->start < memory->size)
            close_stream(connection);
    }
    free(memory);
    return NET_SUCCESS;
}

static net_result refuse_closed(void)
{
    return refuse("transfer", "memory was deregistered while the connection was using it");
}

/* A null request tells NCCL to try again later. */
static net_result start(struct net_connection *connection, void *data, size_t size, void **out)
{
    const struct network_stream *stream = &connection->stream;
    *out = NULL;
    if (connection->is_closed)
        return refuse_closed();
    struct stream_request *started = stream->calls->start(stream->stream, data, size);
    if (started == NULL)
        return NET_SUCCESS;
    struct net_request *request = *out =
        &connection->requests[connection->started++ % LIMIT_STREAM_REQUESTS];
    *request = (struct net_request){connection, started, (uintptr_t)data};
    return NET_SUCCESS;
}

static net_result start_send(void *sender, void *data, size_t size, int tag UNUSED,
                             void *memory UNUSED, void *profile UNUSED, void **out)
{
    return size <= LIMIT_NCCL_MESSAGE_BYTES ? start(sender, data, size, out)
                                            : refuse("send", "the message is larger than 1 GiB");
}

static net_result start_receive(void *receiver, int count, void **data, size_t *sizes,
                                int *tags UNUSED, void **memories UNUSED, void **profiles UNUSED,
                                void **out)
{
    return count == 1 ? start(receiver, data[0], sizes[0], out)
                      : refuse("receive", "receives cannot be grouped");
}

/* Host memory needs no flush. */
static net_result start_flush(void *receiver UNUSED, int count UNUSED, void **data UNUSED,
                              int *sizes UNUSED, void **memories UNUSED, void **out)
{
    *out = NULL;
    return NET_SUCCESS;
}

static net_result test(void *given, int *is_done, int *out_size)
{
    struct net_request *request = given;
    if (request->connection->is_closed)
        return refuse_closed();
    bool has_ended;
    size_t size;
    muster_error error;
    const muster_status status =
        request->connection->stream.calls->test(request->started, &has_ended, &size, &error);
    *is_done = has_ended;
    if (has_ended)
        request->started = NULL;
    if (has_ended && out_size != NULL)
        *out_size = (int)size;
    return status == MUSTER_OK ? NET_SUCCESS : fail("transfer", &error);
}

static net_result close_connection(void *given)
{
    struct net_connection *connection = given;
    if (connection != NULL)
        close_stream(connection);
    free(connection);
    return NET_SUCCESS;
}

static net_result close_listener(void *listener)
{
    free(listener);
    return NET_SUCCESS;
}

/* It is not constant, because some releases of NCCL write to it. */
EXPORTED struct net_plugin NET_PLUGIN_SYMBOL = {.name = PLUGIN_NETWORK_NAME,
                                                .init = init,
                                                .count_devices = count_devices,
                                                .get_properties = get_properties,
                                                .listen = listen_for_peer,
                                                .connect = connect_to_peer,
                                                .accept = accept_peer,
                                                .register_memory = register_memory,
                                                .deregister_memory = deregister_memory,
                                                .start_send = start_send,
                                                .start_receive = start_receive,
                                                .start_flush = start_flush,
                                                .test = test,
                                                .close_sender = close_connection,
                                                .close_receiver = close_connection,
                                                .close_listener = close_listener};

EXPORTED plugin_interface_getter PLUGIN_INTERFACE_SYMBOL;

const struct plugin_interface *PLUGIN_INTERFACE_SYMBOL(void)
{
    static const struct plugin_interface interface = {networks_process_id, own_node_is_joining,
                                                      networks_attach, networks_detach};
    return &interface;
}
