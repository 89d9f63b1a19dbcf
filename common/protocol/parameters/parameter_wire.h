/* How a worker finds a parameter server, and how their messages travel.
 *
 * A server that is ready has the route "muster/parameters/RANK", which holds its sign. To reach it,
 * a worker sets a key that is a knock on the server's door, and then the door's bell. Both then
 * form a group of two, whose key is that of the knock. Every request and reply is a head of a fixed
 * size, the rest of the message if that did not hold it, and then the payload's frames. */
#pragma once

#include "common/base/buffer.h"
#include "common/protocol/parameters/parameter_prefix.h"
#include "common/protocol/parameters/parameter_rules.h"

/* Before a node's id: it has freed its handle, so a server that starts should not expect it. */
#define PARAMETER_GONE_PREFIX PARAMETER_PREFIX "gone/"

/* Before a struct pushes: an asynchronous worker left after a server had died, and so could not
 * learn whether those were stored. Servers check them whenever they begin to serve. */
#define PARAMETER_UNCONFIRMED_PREFIX PARAMETER_PREFIX "unconfirmed/"

#define KIND(name) MUSTER__V1__PARAMETER_REQUEST__KIND__KIND_##name

enum {
    PARAMETER_PROTOCOL = 2,
    HEAD_TEXT_BYTES = 248
};

/* A handle's asynchronous pushes that every server acknowledged. */
struct push_range {
    uint64_t session;
    uint64_t first_step; /* They come after this one, */
    uint64_t last_step;  /* and end with this. */
};

struct parameter_key {
    char text[sizeof PARAMETER_GONE_PREFIX + LIMIT_NAME_BYTES];
};

struct parameter_key parameter_route(int32_t rank);
struct parameter_key parameter_wakeup_key(uint64_t server_id);
struct parameter_key
parameter_connect_prefix(uint64_t server_id); /* A knock is this, and anything unique. */
/* Set by a server that stops and loses nothing. */
struct parameter_key parameter_stored_key(uint64_t server_id);
struct parameter_key parameter_gone_key(const char *node_id);
struct parameter_key parameter_unconfirmed_key(struct push_range pushes);

/* Reads a key that has that prefix. False if it is malformed. */
bool parameter_unconfirmed_parse(const char *key, struct push_range *out);

/* Writes the head and the rest, one after the other. */
bool message_head_encode(const ProtobufCMessage *message, struct buffer *to);

struct message_head {
    uint32_t protocol;
    uint32_t length;               /* Of the message, */
    uint8_t text[HEAD_TEXT_BYTES]; /* which begins here. */
};
