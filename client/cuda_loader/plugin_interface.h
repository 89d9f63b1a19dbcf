/* What libmuster and its NCCL plug-in offer each other.
 *
 * NCCL gives a plug-in no way to reach the program's objects, so the plug-in keeps the process's
 * list of networks, and libmuster keeps no global state for it. libmuster adds to that list through
 * the symbol below, and hands over its own functions with each network. The two libraries may
 * therefore come from different installations, if they agree on this interface's version. */
#pragma once

#include <muster/error.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The value of NCCL_NET that selects the plug-in, and the name of its file. */
#define PLUGIN_NETWORK_NAME "muster"
#define PLUGIN_FILE_NAME "libnccl-net-muster.so"

struct multiplexer;
struct multiplexed_stream;
struct stream_request;

/* The functions of client/multiplexer/multiplexer.h. */
struct multiplexer_calls {
    muster_status (*open)(struct multiplexer *, int32_t, uint64_t, struct multiplexed_stream **,
                          muster_error *);
    muster_status (*accept)(struct multiplexer *, uint64_t, struct multiplexed_stream **,
                            muster_error *);
    struct stream_request *(*start)(struct multiplexed_stream *, void *, size_t);
    muster_status (*test)(struct stream_request *, bool *, size_t *, muster_error *);
    void (*close)(struct multiplexed_stream *);
    void (*free)(struct multiplexer *);
};

/* A communicator whose links may carry NCCL's connections. */
struct plugin_network {
    const struct multiplexer_calls *calls;
    struct multiplexer *multiplexer;
    int32_t size;
    /* The id of each member's process, by rank. They were exchanged over the communicator, so
     * NCCL's unprotected handles can name only members. The list is from malloc. */
    uint64_t *process_ids;
    int64_t accept_timeout_ms;
    /* Only an NCCL communicator whose traffic class is the network's number uses it. */
    bool is_reserved;
};

/* Any thread may call these. */
struct plugin_interface {
    /* Gives a random number that stands for this process, or 0 if none can be had. */
    uint64_t (*process_id)(void);
    /* Whether the plug-in is attaching a network of its own, from within NCCL's start. */
    bool (*is_joining)(void);
    /* Takes the multiplexer and the list, and gives the network a number. Returns 0, and takes
     * nothing, if memory ran out. */
    int32_t (*attach)(const struct plugin_network *network);
    /* Keeps new connections off the network, which is freed when its last one closes. */
    void (*detach)(int32_t number);
};

/* The plug-in's function of this name gives its interface. The name changes with the interface. */
#define PLUGIN_INTERFACE_SYMBOL muster_plugin_interface_1
typedef const struct plugin_interface *plugin_interface_getter(void);
