#include "client/link/handshake.h"

#include <stdlib.h>
#include <string.h>

#include "client/link/memory_offer.h"
#include "client/link/socket_link.h"
#include "client/link/striped_link.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/net/dialer.h"
#include "common/net/socket.h"
#include "common/rpc/frame.h"
#include "muster/v1/peer.pb-c.h"

enum stage {
    STAGE_TLS,
    STAGE_AWAITING_HELLO, /* This and the next two stages are the acceptor's. */
    STAGE_PARKED,
    STAGE_AWAITING_READY,
    STAGE_AWAITING_WELCOME, /* This stage is the dialler's. */
    STAGE_ENDING,           /* The outcome is fixed, and the last message may still be leaving. */
};

struct handshake {
    struct handshake_callbacks callbacks;
    SSL_CTX *tls;
    bool is_dialling;
    struct dialer *dialer;
    struct stream *stream;
    struct event *event;
    int64_t deadline_ms;
    enum stage stage;
    struct buffer input;

    struct link_params params;
    struct hello_info hello_info;
    bool peer_wants_plaintext;
    uint32_t peer_stripe_limit;
    /* The dialler's offer. An acceptor has only its name and token. */
    struct memory_offer offer;
    struct link *shared;

    enum handshake_outcome outcome;
    muster_error error;
};

static void end(struct handshake *handshake, enum handshake_outcome outcome)
{
    handshake->stage = STAGE_ENDING;
    handshake->outcome = outcome;
}

static void drop(struct handshake *handshake)
{
    handshake->error = handshake->stream->error;
    buffer_fini(&handshake->stream->sealed);
    end(handshake, HANDSHAKE_DROPPED);
}

static void send_message(struct handshake *handshake, const ProtobufCMessage *message)
{
    /* The write cannot be refused for lack of room. Each side speaks only once the other has heard
     * all that it said, so the stream is flushed. */
    struct buffer frame = {0};
    error_no_memory(&handshake->stream->error);
    if (!frame_append(&frame, message) ||
        stream_write(handshake->stream, NULL, 0, buffer_data(&frame), buffer_size(&frame)) <= 0)
        drop(handshake);
    buffer_fini(&frame);
}

/* Returns NULL until the message is whole. No byte of the link proper is taken here: the other side
 * sends nothing more through TLS until we have answered, and OpenSSL does not read ahead yet. */
static const void *receive_message(struct handshake *handshake,
                                   const ProtobufCMessageDescriptor *type, struct arena *arena)
{
    size_t size = 0;
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && size == 0) {
        uint8_t byte_run[512];
        const size_t held = buffer_size(&handshake->input);
        const ssize_t got = stream_read(handshake->stream, byte_run, sizeof byte_run);
        if (got < 0)
            drop(handshake);
        if (got <= 0)
            return NULL;
        status = held < 2L * LIMIT_PEER_MESSAGE_BYTES &&
                         buffer_append(&handshake->input, byte_run, (size_t)got)
                     ? frame_measure(&handshake->input, LIMIT_PEER_MESSAGE_BYTES, &size,
                                     &handshake->error)
                     : error_no_memory(&handshake->error);
    }
    ProtobufCMessage *message = NULL;
    if (status == MUSTER_OK)
        status = frame_take(&handshake->input, size, type, arena, &message, &handshake->error);
    if (status != MUSTER_OK)
        end(handshake, HANDSHAKE_FAILED);
    return status == MUSTER_OK ? message : NULL;
}

static uint32_t agreed_stripe_limit(const struct handshake *handshake)
{
    return MIN(handshake->params.stripe_limit, handshake->peer_stripe_limit);
}

static void send_hello(struct handshake *handshake)
{
    const struct link_params *params = &handshake->params;
    if (strcmp(handshake->hello_info.fingerprint, params->peer_fingerprint) != 0) {
        error_set(&handshake->error, MUSTER_UNAUTHENTICATED,
                  "what answers there does not have that node's key");
        end(handshake, HANDSHAKE_FAILED);
        return;
    }
    Muster__V1__PeerHello hello = MUSTER__V1__PEER_HELLO__INIT;
    hello.oldest_protocol = hello.newest_protocol = PEER_PROTOCOL;
    hello.version = MUSTER_VERSION_TEXT;
    hello.communicator_key = (char *)params->communicator_key;
    hello.from_rank = params->own_rank;
    hello.to_rank = params->peer_rank;
    hello.is_for_messages = params->is_for_messages;
    hello.is_reversed = params->path == MUSTER_PATH_REVERSED;
    hello.wants_plaintext = params->wants_plaintext;
    hello.stripe_limit = params->stripe_limit;
    hello.stripe = params->stripe;
    if (params->may_share_memory && memory_offer_init(&handshake->offer)) {
        hello.memory_socket = handshake->offer.name;
        hello.memory_token = handshake->offer.token;
    }
    handshake->stage = STAGE_AWAITING_WELCOME;
    send_message(handshake, &hello.base);
}

static void send_welcome(struct handshake *handshake, Muster__V1__PeerAnswer answer,
                         const char *message)
{
    Muster__V1__PeerWelcome welcome = MUSTER__V1__PEER_WELCOME__INIT;
    welcome.answer = answer;
    welcome.message = (char *)message;
    welcome.protocol = PEER_PROTOCOL;
    welcome.version = MUSTER_VERSION_TEXT;
    welcome.has_sent_memory = handshake->shared != NULL;
    welcome.stripe_limit = agreed_stripe_limit(handshake);
    handshake->deadline_ms = clock_now_ms() + LIMIT_HANDSHAKE_MS;
    error_set(&handshake->error, MUSTER_PERMISSION_DENIED, "%s", message);
    if (answer == MUSTER__V1__PEER_ANSWER__PEER_ANSWER_ACCEPTED)
        handshake->stage = STAGE_AWAITING_READY;
    else
        end(handshake, HANDSHAKE_FAILED);
    send_message(handshake, &welcome.base);
    loop_soon(handshake->event);
}

void handshake_refuse(struct handshake *handshake, const char *why)
{
    send_welcome(handshake, MUSTER__V1__PEER_ANSWER__PEER_ANSWER_REFUSED, why);
}

bool handshake_admit(struct handshake *handshake, const struct link_params *params)
{
    if (strcmp(handshake->hello_info.fingerprint, params->peer_fingerprint) != 0) {
        handshake_refuse(handshake, "the dialler does not have the key of the rank that it claims");
        return false;
    }
    if (handshake->peer_wants_plaintext != params->wants_plaintext) {
        handshake_refuse(handshake, "only one of the two asked for the plaintext transport");
        return false;
    }
    handshake->params = *params;
    if (params->may_share_memory)
        handshake->shared = memory_offer_answer(handshake->offer.name, handshake->offer.token);
    send_welcome(handshake, MUSTER__V1__PEER_ANSWER__PEER_ANSWER_ACCEPTED, "");
    return true;
}

const struct hello_info *handshake_parked_hello(const struct handshake *handshake)
{
    return handshake->stage == STAGE_PARKED ? &handshake->hello_info : NULL;
}

static void take_hello(struct handshake *handshake, const Muster__V1__PeerHello *hello)
{
    if (hello->oldest_protocol > PEER_PROTOCOL || hello->newest_protocol < PEER_PROTOCOL) {
        muster_error why;
        error_set(&why, MUSTER_FAILED_PRECONDITION,
                  "release %s speaks peer protocol %d, and release %.32s speaks %u to %u",
                  MUSTER_VERSION_TEXT, PEER_PROTOCOL, hello->version, hello->oldest_protocol,
                  hello->newest_protocol);
        handshake_refuse(handshake, why.message);
        return;
    }
    TEXT_COPY(handshake->hello_info.communicator_key, hello->communicator_key);
    TEXT_COPY(handshake->offer.name, hello->memory_socket);
    TEXT_COPY(handshake->offer.token, hello->memory_token);
    handshake->hello_info.from_rank = hello->from_rank;
    handshake->hello_info.to_rank = hello->to_rank;
    handshake->hello_info.is_for_messages = hello->is_for_messages;
    handshake->hello_info.is_reversed = hello->is_reversed;
    handshake->hello_info.stripe = hello->stripe;
    handshake->peer_wants_plaintext = hello->wants_plaintext;
    handshake->peer_stripe_limit = hello->stripe_limit;
    handshake->stage = STAGE_PARKED;
    handshake->deadline_ms = clock_now_ms() + LIMIT_PARK_MS;
    handshake->callbacks.got_hello(handshake->callbacks.context, &handshake->hello_info);
}

static void take_welcome(struct handshake *handshake, const Muster__V1__PeerWelcome *welcome)
{
    if (welcome->answer != MUSTER__V1__PEER_ANSWER__PEER_ANSWER_ACCEPTED ||
        welcome->protocol != PEER_PROTOCOL) {
        error_set(&handshake->error, MUSTER_PERMISSION_DENIED, "it refused the link: %s",
                  welcome->message);
        end(handshake, welcome->answer == MUSTER__V1__PEER_ANSWER__PEER_ANSWER_LATER
                           ? HANDSHAKE_LATER
                           : HANDSHAKE_FAILED);
        return;
    }
    handshake->peer_stripe_limit = welcome->stripe_limit;
    if (welcome->has_sent_memory && handshake->offer.listener >= 0)
        handshake->shared = memory_offer_collect(&handshake->offer);
    Muster__V1__PeerReady ready = MUSTER__V1__PEER_READY__INIT;
    ready.has_mapped_memory = handshake->shared != NULL;
    end(handshake, HANDSHAKE_LINKED);
    send_message(handshake, &ready.base);
}

static void take_ready(struct handshake *handshake, const Muster__V1__PeerReady *ready)
{
    if (!ready->has_mapped_memory) {
        link_free(handshake->shared);
        handshake->shared = NULL;
    }
    end(handshake, HANDSHAKE_LINKED);
}

static void advance_tls(struct handshake *handshake)
{
    const int result = stream_handshake(handshake->stream);
    if (result < 0)
        drop(handshake);
    if (result <= 0 || !stream_is_flushed(handshake->stream))
        return;
    if (!tls_peer_fingerprint(handshake->stream->ssl, handshake->hello_info.fingerprint)) {
        tls_library_error(&handshake->error, "read the peer's key");
        end(handshake, HANDSHAKE_FAILED);
    } else if (handshake->is_dialling) {
        send_hello(handshake);
    } else {
        handshake->stage = STAGE_AWAITING_HELLO;
    }
}

static void advance(struct handshake *handshake)
{
    struct arena arena = ARENA_INIT(64 * LIMIT_PEER_MESSAGE_BYTES);
    const void *message;
    if (stream_flush(handshake->stream) < 0)
        drop(handshake);
    if (handshake->stage == STAGE_TLS)
        advance_tls(handshake);
    if (handshake->stage == STAGE_AWAITING_HELLO &&
        (message = receive_message(handshake, &muster__v1__peer_hello__descriptor, &arena)) != NULL)
        take_hello(handshake, message);
    if (handshake->stage == STAGE_AWAITING_WELCOME &&
        (message = receive_message(handshake, &muster__v1__peer_welcome__descriptor, &arena)) !=
            NULL)
        take_welcome(handshake, message);
    if (handshake->stage == STAGE_AWAITING_READY &&
        (message = receive_message(handshake, &muster__v1__peer_ready__descriptor, &arena)) != NULL)
        take_ready(handshake, message);
    arena_fini(&arena);
}

static struct link *take_link(struct handshake *handshake)
{
    struct link *link = handshake->shared;
    const int32_t carrier = link != NULL                        ? MUSTER_CARRIER_SHARED_MEMORY
                            : handshake->params.wants_plaintext ? MUSTER_CARRIER_PLAINTEXT
                                                                : MUSTER_CARRIER_TLS;
    handshake->shared = NULL;
    if (carrier == MUSTER_CARRIER_PLAINTEXT)
        stream_drop_tls(handshake->stream);
    if (link == NULL) {
        socket_keep_alive(handshake->stream->fd);
        link = socket_link_new(handshake->stream);
        handshake->stream = NULL;
        if (link != NULL && handshake->params.stripe == 0 && agreed_stripe_limit(handshake) > 1)
            link = striped_link_new(link, agreed_stripe_limit(handshake));
    }
    if (link != NULL) {
        link->carrier = carrier;
        link->path = handshake->params.path;
    }
    return link;
}

static void conclude(struct handshake *handshake)
{
    struct link *link = handshake->outcome == HANDSHAKE_LINKED ? take_link(handshake) : NULL;
    muster_error error = handshake->error;
    if (handshake->outcome == HANDSHAKE_LINKED && link == NULL) {
        error_no_memory(&error);
        handshake->outcome = HANDSHAKE_FAILED;
    }
    handshake->callbacks.done(handshake->callbacks.context, handshake->outcome, link, &error);
}

static void on_event(int fd UNUSED, short events UNUSED, void *context)
{
    struct handshake *handshake = context;
    const bool is_overdue = clock_now_ms() >= handshake->deadline_ms;
    if (is_overdue && handshake->stage == STAGE_PARKED) {
        send_welcome(handshake, MUSTER__V1__PEER_ANSWER__PEER_ANSWER_LATER,
                     "it does not know the communicator");
    } else {
        /* An answer that came while this process was stopped still counts. The other end may be
         * using the connection already. */
        const enum stage before = handshake->stage;
        advance(handshake);
        if (is_overdue && handshake->stage == before) {
            error_set(&handshake->stream->error, MUSTER_DEADLINE_EXCEEDED,
                      "it accepted the connection but did not answer");
            drop(handshake);
        }
    }

    event_del(handshake->event);
    const bool is_flushed = stream_is_flushed(handshake->stream);
    if (handshake->stage == STAGE_ENDING && is_flushed) {
        conclude(handshake);
        return;
    }
    const short awaited = (short)(!is_flushed                        ? EV_WRITE
                                  : handshake->stage == STAGE_PARKED ? 0
                                                                     : EV_READ);
    event_assign(handshake->event, event_get_base(handshake->event),
                 awaited != 0 ? handshake->stream->fd : -1, awaited, on_event, handshake);
    loop_at(handshake->event, handshake->deadline_ms);
}

static struct handshake *handshake_new(struct event_base *loop, SSL_CTX *tls,
                                       const struct handshake_callbacks *callbacks)
{
    struct handshake *handshake = malloc(sizeof *handshake);
    if (handshake == NULL)
        return NULL;
    *handshake = (struct handshake){.callbacks = *callbacks,
                                    .tls = tls,
                                    .event = evtimer_new(loop, on_event, handshake),
                                    .offer.listener = -1};
    if (handshake->event != NULL)
        return handshake;
    free(handshake);
    return NULL;
}

static bool begin(struct handshake *handshake, int fd)
{
    handshake->stream =
        stream_new(fd, handshake->tls, handshake->is_dialling ? TLS_CLIENT : TLS_SERVER);
    handshake->deadline_ms = clock_now_ms() + LIMIT_HANDSHAKE_MS;
    if (handshake->stream != NULL)
        loop_soon(handshake->event);
    return handshake->stream != NULL;
}

static void on_dialled(void *context, int fd, const muster_error *error)
{
    struct handshake *handshake = context;
    if (fd >= 0 && begin(handshake, fd))
        return;
    if (fd >= 0)
        error_no_memory(&handshake->error);
    else
        handshake->error = *error;
    end(handshake, HANDSHAKE_FAILED);
    conclude(handshake);
}

struct handshake *handshake_dial(struct event_base *loop, SSL_CTX *tls,
                                 const struct address *address, const struct link_params *params,
                                 const struct handshake_callbacks *callbacks)
{
    struct handshake *handshake = handshake_new(loop, tls, callbacks);
    if (handshake == NULL)
        return NULL;
    handshake->is_dialling = true;
    handshake->params = *params;
    handshake->dialer = dialer_new(loop, address, on_dialled, handshake);
    if (handshake->dialer == NULL) {
        handshake_free(handshake);
        return NULL;
    }
    if (params->connect_ms != 0)
        dialer_set_timeout(handshake->dialer, params->connect_ms);
    return handshake;
}

/* handshake_accept calls this with NULL `params`, since an acceptor learns them later. */
struct handshake *handshake_begin(struct event_base *loop, SSL_CTX *tls, int fd,
                                  const struct link_params *params,
                                  const struct handshake_callbacks *callbacks)
{
    struct handshake *handshake = handshake_new(loop, tls, callbacks);
    if (handshake == NULL) {
        descriptor_close(fd);
        return NULL;
    }
    handshake->is_dialling = params != NULL;
    if (params != NULL)
        handshake->params = *params;
    if (begin(handshake, fd))
        return handshake;
    handshake_free(handshake);
    return NULL;
}

struct handshake *handshake_accept(struct event_base *loop, SSL_CTX *tls, int fd,
                                   const struct handshake_callbacks *callbacks)
{
    return handshake_begin(loop, tls, fd, NULL, callbacks);
}

void handshake_free(struct handshake *handshake)
{
    if (handshake == NULL)
        return;
    event_free(handshake->event);
    dialer_free(handshake->dialer);
    stream_free(handshake->stream);
    link_free(handshake->shared);
    memory_offer_fini(&handshake->offer);
    buffer_fini(&handshake->input);
    free(handshake);
}
