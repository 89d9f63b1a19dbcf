#include "common/rpc/request.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/rpc/channel_state.h"
#include "common/rpc/frame.h"
#include "common/rpc/headers.h"

/* A request that has a stream lives until the stream closes, even if its owner has cancelled it. */
struct rpc_request {
    struct rpc_channel *channel;
    struct channel_connection *connection;
    struct list_entry entry;
    int32_t stream_id;
    const struct rpc_method *method;
    struct rpc_request_options options;
    struct event *overdue;
    bool is_owned;

    struct buffer metadata;
    struct buffer unsent;
    bool is_closed;

    struct buffer received;
    size_t response_count;
    int http_status;
    bool is_grpc;
    bool has_outcome;
    muster_error outcome;
};

static void request_free(struct rpc_request *request)
{
    list_remove(&request->entry);
    loop_event_free(request->overdue);
    buffer_fini(&request->metadata);
    buffer_fini(&request->unsent);
    buffer_fini(&request->received);
    free(request);
}

static nghttp2_session *session_of(const struct rpc_request *request)
{
    return request->connection != NULL ? request->connection->http2.session : NULL;
}

/* Detaches the request from its owner, and reports the outcome to it. A NULL error is success. */
static void conclude(struct rpc_request *request, const muster_error *error)
{
    if (!request->is_owned)
        return;
    request->is_owned = false;
    event_del(request->overdue);
    request->options.done(request->options.context, error);
}

void request_abandon(struct rpc_request *request, const muster_error *error)
{
    list_remove(&request->entry);
    if (error != NULL)
        conclude(request, error);
    request_free(request);
}

static void reset(struct rpc_request *request)
{
    if (session_of(request) != NULL)
        nghttp2_submit_rst_stream(session_of(request), 0, request->stream_id, NGHTTP2_CANCEL);
    channel_work_soon(request->channel);
}

void rpc_request_cancel(struct rpc_request *request)
{
    if (request == NULL)
        return;
    if (request->connection == NULL) {
        request_free(request);
        return;
    }
    rpc_request_disown(request);
    reset(request);
}

bool rpc_request_is_left_behind(const struct rpc_request *request)
{
    return request != NULL && request->connection != NULL && request->channel->current != NULL &&
           request->connection != request->channel->current;
}

void rpc_request_disown(struct rpc_request *request)
{
    request->is_owned = false;
    event_del(request->overdue);
}

static void on_overdue(int fd UNUSED, short events UNUSED, void *context)
{
    struct rpc_request *request = context;
    const struct rpc_channel *channel = request->channel;
    muster_error error = channel->last_failure;
    if (request->connection != NULL || error.status == MUSTER_OK)
        error_set(&error, MUSTER_DEADLINE_EXCEEDED, "the %s at %s did not answer in time",
                  identity_kind_names[channel->options.kind],
                  address_format(&channel->options.target).text);
    error.status = MUSTER_DEADLINE_EXCEEDED;
    if (request->connection == NULL) {
        request_abandon(request, &error);
        return;
    }
    reset(request);
    conclude(request, &error);
}

static bool copy_metadata(struct rpc_request *request, const char *const *pair)
{
    while (pair != NULL && pair[0] != NULL &&
           metadata_has_room(&request->metadata, pair[0], pair[1]) &&
           metadata_append(&request->metadata, pair[0], pair[1]))
        pair += 2;
    return pair == NULL || pair[0] == NULL;
}

struct rpc_request *rpc_request_start(struct rpc_channel *channel, const struct rpc_method *method,
                                      const ProtobufCMessage *message,
                                      const struct rpc_request_options *options)
{
    struct rpc_request *request = malloc(sizeof *request);
    if (request == NULL)
        return NULL;
    *request = (struct rpc_request){
        .channel = channel,
        .method = method,
        .options = *options,
        .overdue = evtimer_new(channel->loop, on_overdue, request),
        .is_owned = true,
        .is_closed = method == NULL || !method->streams_requests,
        .outcome.rank = -1,
    };
    if (request->overdue == NULL || !copy_metadata(request, options->metadata) ||
        (message != NULL && !frame_append(&request->unsent, message))) {
        request_free(request);
        return NULL;
    }
    loop_at(request->overdue, options->deadline_ms);
    list_append(&channel->waiting, &request->entry, request);
    channel_work_soon(channel);
    return request;
}

static void resume(struct rpc_request *request)
{
    if (session_of(request) != NULL)
        nghttp2_session_resume_data(session_of(request), request->stream_id);
    channel_work_soon(request->channel);
}

muster_status rpc_request_send(struct rpc_request *request, const ProtobufCMessage *message,
                               muster_error *error)
{
    if (buffer_size(&request->unsent) > LIMIT_UNSENT_BYTES)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "more than the limit of %d bytes wait to be sent", LIMIT_UNSENT_BYTES);
    if (!frame_append(&request->unsent, message))
        return error_no_memory(error);
    resume(request);
    return MUSTER_OK;
}

void rpc_request_close(struct rpc_request *request)
{
    request->is_closed = true;
    resume(request);
}

static ssize_t provide(nghttp2_session *session UNUSED, int32_t stream_id UNUSED, uint8_t *frame,
                       size_t capacity, uint32_t *flags, nghttp2_data_source *source,
                       void *context UNUSED)
{
    struct rpc_request *request = source->ptr;
    const size_t size = http2_fill(&request->unsent, frame, capacity);
    const bool is_drained = size > 0 && buffer_size(&request->unsent) == 0;
    if (is_drained && request->is_owned && !request->is_closed && request->options.drained != NULL)
        request->options.drained(request->options.context);
    if (buffer_size(&request->unsent) == 0 && request->is_closed)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    else if (size == 0)
        return NGHTTP2_ERR_DEFERRED;
    return (ssize_t)size;
}

void request_submit(struct rpc_request *request, struct channel_connection *connection)
{
    if (request->method == NULL) {
        conclude(request, NULL);
        request_free(request);
        return;
    }

    const struct rpc_channel_options *options = &request->channel->options;
    struct header_block headers = {0};
    header_add(&headers, ":method", "POST");
    header_add(&headers, ":scheme", "%s", options->credentials != NULL ? "https" : "http");
    header_add(&headers, ":path", "%s", request->method->path);
    header_add(&headers, ":authority", "%s", address_format(&options->target).text);
    header_add(&headers, "te", "trailers");
    if (request->options.deadline_ms != DEADLINE_NEVER)
        header_add_timeout(&headers, request->options.deadline_ms - clock_now_ms());
    header_add(&headers, "content-type", "application/grpc");
    header_add(&headers, "user-agent", "muster/%s", MUSTER_VERSION_TEXT);
    header_add_metadata(&headers, &request->metadata);

    const nghttp2_data_provider provider = {.source.ptr = request, .read_callback = provide};
    request->stream_id = nghttp2_submit_request(connection->http2.session, NULL, headers.fields,
                                                headers.count, &provider, request);
    if (request->stream_id < 0) {
        muster_error error;
        error_set(&error, MUSTER_UNAVAILABLE, "start a call: %s",
                  nghttp2_strerror(request->stream_id));
        request_abandon(request, &error);
        return;
    }
    request->connection = connection;
    list_append(&connection->requests, &request->entry, request);
}

static struct rpc_request *find_request(nghttp2_session *session, int32_t stream_id)
{
    return nghttp2_session_get_stream_user_data(session, stream_id);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size UNUSED, const uint8_t *value, size_t value_size UNUSED,
                     uint8_t flags UNUSED, void *context UNUSED)
{
    struct rpc_request *request = find_request(session, frame->hd.stream_id);
    int64_t http_status;
    if (request == NULL)
        return 0;
    if (request->is_owned && request->options.header != NULL)
        request->options.header(request->options.context, (const char *)name, (const char *)value,
                                frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    if (strcmp((const char *)name, "content-type") == 0)
        request->is_grpc = header_read_content_type((const char *)value) == CONTENT_GRPC;
    else if (strcmp((const char *)name, ":status") == 0 &&
             parse_integer((const char *)value, 100, 999, &http_status, NULL) == MUSTER_OK)
        request->http_status = (int)http_status;
    else
        request->has_outcome |=
            header_read_outcome((const char *)name, (const char *)value, &request->outcome);
    return 0;
}

static muster_status deliver(struct rpc_request *request, size_t size, muster_error *error)
{
    if (++request->response_count > 1 && !request->method->streams_responses)
        return error_set(error, MUSTER_INTERNAL, "more than one response came");

    struct arena own = MESSAGE_ARENA_INIT;
    struct arena *arena = request->options.arena != NULL ? request->options.arena : &own;
    ProtobufCMessage *response;
    const muster_status status =
        frame_take(&request->received, size, request->method->response, arena, &response, error);
    if (status == MUSTER_OK && request->options.received != NULL)
        request->options.received(request->options.context, response);
    arena_fini(&own);
    return status;
}

static int on_data(nghttp2_session *session, uint8_t flags UNUSED, int32_t stream_id,
                   const uint8_t *data, size_t data_size, void *context UNUSED)
{
    /* Responses are handled as they come, so credit can return at once. */
    nghttp2_session_consume(session, stream_id, data_size);
    struct rpc_request *request = find_request(session, stream_id);
    if (request == NULL || !request->is_owned || !request->is_grpc)
        return 0;

    muster_error error;
    muster_status status =
        buffer_append(&request->received, data, data_size) ? MUSTER_OK : error_no_memory(&error);
    while (status == MUSTER_OK && request->is_owned) {
        size_t size;
        status = frame_measure(&request->received, LIMIT_REPLY_BYTES, &size, &error);
        if (status != MUSTER_OK || size == 0)
            break;
        status = deliver(request, size, &error);
    }
    if (status != MUSTER_OK) {
        error_prepend(&error, "read the response to %s", request->method->path + 1);
        reset(request);
        conclude(request, &error);
    }
    return 0;
}

static muster_status check_outcome(const struct rpc_request *request, muster_error *error)
{
    const struct rpc_channel_options *options = &request->channel->options;
    if (!request->has_outcome)
        return error_set(
            error, status_of_http(request->http_status),
            "%s answered with HTTP status %d and no gRPC status; it is not a Muster %s",
            address_format(&options->target).text, request->http_status,
            identity_kind_names[options->kind]);
    if (request->outcome.status != MUSTER_OK && request->outcome.message[0] == '\0')
        return error_set(error, request->outcome.status, "%s failed with %s",
                         request->method->path + 1, error_status_name(request->outcome.status));
    if (request->outcome.status != MUSTER_OK)
        return error_copy(error, &request->outcome);
    if (buffer_size(&request->received) > 0 ||
        (request->response_count == 0 && !request->method->streams_responses))
        return error_set(error, MUSTER_INTERNAL, "the response to %s is incomplete",
                         request->method->path + 1);
    return MUSTER_OK;
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct channel_connection *connection = context;
    if (frame->hd.type == NGHTTP2_SETTINGS && !connection->is_up)
        channel_connection_is_up(connection);

    struct rpc_request *request = find_request(session, frame->hd.stream_id);
    const bool has_stream = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    if (request != NULL && has_stream && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)) {
        muster_error error;
        if (nghttp2_session_get_stream_local_close(session, request->stream_id) == 0)
            nghttp2_submit_rst_stream(session, 0, request->stream_id, NGHTTP2_NO_ERROR);
        conclude(request, check_outcome(request, &error) == MUSTER_OK ? NULL : &error);
    }
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t stream_id, uint32_t code,
                            void *context UNUSED)
{
    struct rpc_request *request = find_request(session, stream_id);
    if (request == NULL)
        return 0;
    muster_error error;
    const bool is_late = code == NGHTTP2_CANCEL && clock_now_ms() >= request->options.deadline_ms;
    error_set(&error, is_late ? MUSTER_DEADLINE_EXCEEDED : status_of_reset(code),
              "%s was reset with %s%s", request->method->path + 1, nghttp2_http2_strerror(code),
              code == NGHTTP2_ENHANCE_YOUR_CALM
                  ? ": more than the limit of responses were waiting to be read"
                  : "");
    request_abandon(request, &error);
    return 0;
}

const struct http2_callbacks request_callbacks = {
    .header = on_header,
    .data = on_data,
    .frame_received = on_frame_received,
    .stream_closed = on_stream_closed,
};
