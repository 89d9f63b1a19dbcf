/* The keys through which workers and parameter servers find each other, and the framing of their
 * messages. client/pairing/pairing.h explains how the keys are used to connect.
 *
 * Every request and reply is sent as a message_head of a fixed size, then the rest of the message
 * if the head could not hold it, and then the frames of the payload, whose sizes the request
 * lists. */
#pragma once

#include "common/base/buffer.h"
#include "common/protocol/parameters/parameter_prefix.h"
#include "common/protocol/parameters/parameter_rules.h"

/* A key of this prefix and a node's id marks a worker that has freed its handle, so that a server
 * that starts later does not expect that worker. */
#define PARAMETER_GONE_PREFIX PARAMETER_PREFIX "gone/"

/* A key of this prefix and a push_range marks an asynchronous worker that left after a server had
 * died, and so could not learn whether those pushes were stored. Servers check these keys whenever
 * they begin to serve. */
#define PARAMETER_UNCONFIRMED_PREFIX PARAMETER_PREFIX "unconfirmed/"

/* A key of this prefix and a server's id marks a server whose checkpoint failed when a worker left.
 * The value is the cause. The server deletes the key once a later checkpoint succeeds. */
#define PARAMETER_UNSTORED_PREFIX PARAMETER_PREFIX "unstored/"

#define KIND(name) MUSTER__V1__PARAMETER_REQUEST__KIND__KIND_##name

enum {
    PARAMETER_PROTOCOL = 2,
    HEAD_TEXT_BYTES = 248
};

/* A handle's asynchronous pushes that every server acknowledged. */
struct push_range {
    uint64_t session;
    uint64_t first_step; /* The pushes come after this step. */
    uint64_t last_step;  /* The step of the last push. */
};

struct parameter_key {
    char text[sizeof PARAMETER_GONE_PREFIX + LIMIT_NAME_BYTES];
};

/* The route under which the server of that rank publishes its record. */
struct parameter_key parameter_route(int32_t rank);

/* The key that a server waits on for new connect requests. */
struct parameter_key parameter_wakeup_key(uint64_t server_id);

/* The key of a connect request is this prefix, followed by anything unique. */
struct parameter_key parameter_connect_prefix(uint64_t server_id);

/* The key that a server sets when it stops with all of its steps stored. */
struct parameter_key parameter_stored_key(uint64_t server_id);

/* The key with PARAMETER_UNSTORED_PREFIX for that server. */
struct parameter_key parameter_unstored_key(uint64_t server_id);

/* The key with PARAMETER_GONE_PREFIX for that worker. */
struct parameter_key parameter_gone_key(const char *node_id);
struct parameter_key parameter_unconfirmed_key(struct push_range pushes);

/* Parses a key that starts with PARAMETER_UNCONFIRMED_PREFIX. Returns false if it is malformed. */
bool parameter_unconfirmed_parse(const char *key, struct push_range *out);

/* Appends the head and then the rest of the message. Returns false if memory ran out. */
bool message_head_encode(const ProtobufCMessage *message, struct buffer *to);

struct message_head {
    uint32_t protocol;
    uint32_t length;               /* The length of the whole message. */
    uint8_t text[HEAD_TEXT_BYTES]; /* The message's first bytes. */
};
