/* The process's list of networks: the communicators that have been attached to carry NCCL's
 * connections. Any thread may call these functions. */
#pragma once

#include "client/cuda_loader/plugin_interface.h"
#include "common/base/error.h"

/* A stream, and the network that it keeps alive. */
struct network_stream {
    struct network *network;
    const struct multiplexer_calls *calls;
    struct multiplexed_stream *stream;
};

/* As in struct plugin_interface. */
uint64_t networks_process_id(void);
int32_t networks_attach(const struct plugin_network *given);
void networks_detach(int32_t number);

bool networks_is_empty(void);

/* Opens a stream to a process. It goes on the reserved network with the number `traffic_class` if
 * there is one, and otherwise on the oldest open one that has the process as a member. */
muster_status networks_open(int traffic_class, uint64_t process_id, uint64_t number,
                            struct network_stream *out, muster_error *error);

/* Looks for an arriving stream on every network, and leaves out->stream NULL if it has not come. It
 * fails once no network is left that has not failed, or whose timeout is above `waited_ms`. */
muster_status networks_accept(uint64_t number, int64_t waited_ms, struct network_stream *out,
                              muster_error *error);

/* Closes the stream. That frees its network, if it was the last on one that has been detached. */
void networks_close(const struct network_stream *stream);
