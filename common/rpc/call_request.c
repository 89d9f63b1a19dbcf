#include "common/rpc/call_request.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/rpc/call_response.h"
#include "common/rpc/connection.h"
#include "common/rpc/flush.h"
#include "common/rpc/frame.h"
#include "common/rpc/json.h"
#include "common/rpc/server_data.h"

/* The shorter --json needs curl 7.82, which Ubuntu 22.04 lacks. */
#define CURL_JSON "-H content-type:application/json"

enum {
    HEADER_OVERHEAD_BYTES = 32
};

static struct rpc_call *find_call(nghttp2_session *session, int32_t stream_id)
{
    return nghttp2_session_get_stream_user_data(session, stream_id);
}

static bool is_request(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static bool is_reading_a_request(const struct rpc_call *call)
{
    return !call->has_all_requests && (!call->is_held || call->is_ended);
}

static void on_overdue(struct timer *timer)
{
    struct rpc_call *call = CONTAINER_OF(timer, struct rpc_call, timer);
    muster_error error;
    if (clock_now_ms() < call->deadline_ms)
        error_set(&error, MUSTER_DEADLINE_EXCEEDED,
                  "the request did not arrive within the limit of %s",
                  text_duration(call->server->limits.request_ms).text);
    else
        error_set(&error, MUSTER_DEADLINE_EXCEEDED, "the call's deadline passed");
    /* Until a call's headers end, HTTP/2 allows nothing else on its connection. */
    if (!call->has_all_headers) {
        call_log_refusal(call, log_refusal, &error);
        connection_linger(call->connection);
        return;
    }
    /* The error would be queued behind responses that the caller is not reading, so reset the
     * stream instead. */
    if (call->has_headers_sent && buffer_size(&call->unsent) > 0) {
        call_reset(call, NGHTTP2_CANCEL);
        return;
    }
    call->has_all_requests = true;
    call_end(call, &error);
}

static void set_timer(struct rpc_call *call)
{
    int64_t due_ms = call->deadline_ms;
    if (is_reading_a_request(call))
        due_ms = MIN(due_ms, clock_now_ms() + call->server->limits.request_ms);
    if (due_ms == DEADLINE_NEVER)
        timer_heap_cancel(&call->server->timers, &call->timer);
    else
        timer_heap_set(&call->server->timers, &call->timer, due_ms, on_overdue);
}

/* Services limit the calls that their handlers hold. This function limits the other calls, which
 * are waiting for their caller to send or to read. */
static bool has_room_for_call(const struct rpc_connection *connection)
{
    if (connection->server->call_count < connection->server->limits.calls)
        return true;
    size_t unheld = 0;
    LIST_EACH (const struct rpc_call, call, &connection->calls, in_connection)
        unheld += !call->is_held;
    return unheld < LIMIT_UNHELD_CALLS_SHARE;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct rpc_connection *connection = context;
    if (!is_request(frame))
        return 0;
    if (!has_room_for_call(connection)) {
        log_refusal(connection->server->options.log,
                    "refused a call from %s, at %s: the daemon has its limit of %zu calls",
                    identity_format(&connection->identity).text, connection->address.text,
                    connection->server->limits.calls);
        nghttp2_submit_rst_stream(session, 0, frame->hd.stream_id, NGHTTP2_REFUSED_STREAM);
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    struct rpc_call *call = calloc(1, sizeof *call);
    if (call == NULL)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    call->server = connection->server;
    call->server->call_count++;
    call->connection = connection;
    call->stream_id = frame->hd.stream_id;
    call->identity = connection->identity;
    call->deadline_ms = DEADLINE_NEVER;
    set_timer(call);
    list_append(&connection->calls, &call->in_connection, call);
    nghttp2_session_set_stream_user_data(session, call->stream_id, call);
    return 0;
}

static muster_status read_path(struct rpc_call *call, const char *path, muster_error *error)
{
    const struct rpc_server_options *options = &call->server->options;
    for (size_t i = 0; i < options->route_count; i++) {
        if (strcmp(path, options->routes[i].method->path) == 0) {
            call->route = &options->routes[i];
            return MUSTER_OK;
        }
    }
    call->http_status = 404;
    return error_set(error, MUSTER_UNIMPLEMENTED, "there is no method %.200s; paths look like %s",
                     path, options->routes[0].method->path);
}

static muster_status read_header(struct rpc_call *call, const char *name, const char *value,
                                 muster_error *error)
{
    if (strcmp(name, ":path") == 0)
        return read_path(call, value, error);
    if (strcmp(name, ":method") == 0 && strcmp(value, "POST") != 0) {
        call->http_status = 405;
        return error_set(error, MUSTER_UNIMPLEMENTED,
                         "calls use POST, not %.20s; with curl, add " CURL_JSON " -d '{}'", value);
    }
    if ((strcmp(name, "grpc-encoding") == 0 || strcmp(name, "content-encoding") == 0) &&
        strcmp(value, "identity") != 0)
        return error_set(error, MUSTER_UNIMPLEMENTED,
                         "%s is \"%.40s\", but compression is not supported", name, value);

    const bool is_grpc_timeout = strcmp(name, "grpc-timeout") == 0;
    if (is_grpc_timeout || strcmp(name, "connect-timeout-ms") == 0) {
        int64_t timeout_ms;
        if (is_grpc_timeout ? !header_read_timeout(value, &timeout_ms)
                            : parse_integer(value, 0, 9999999999, &timeout_ms, NULL) != MUSTER_OK)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "%s is \"%.40s\", which is not a timeout", name, value);
        call->deadline_ms = clock_now_ms() + timeout_ms;
    }
    /* HTTP/2 sends :path before ordinary headers, so the route is known by now. */
    if (name[0] != ':' && call->route != NULL && call->route->reads_metadata &&
        !metadata_append(&call->metadata[METADATA_OF_REQUEST], name, value))
        return error_no_memory(error);
    return MUSTER_OK;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size,
                     uint8_t flags UNUSED, void *context UNUSED)
{
    struct rpc_call *call = find_call(session, frame->hd.stream_id);
    if (call == NULL || !is_request(frame))
        return 0;

    /* A refusal is only noted here: how to send it depends on a content type that may come later.
     */
    if (strcmp((const char *)name, "content-type") == 0)
        call->content = header_read_content_type((const char *)value);
    call->header_bytes += name_size + value_size + HEADER_OVERHEAD_BYTES;
    if (call->outcome.status != MUSTER_OK)
        return 0;
    if (call->header_bytes > LIMIT_HEADER_BYTES)
        error_set(&call->outcome, MUSTER_RESOURCE_EXHAUSTED,
                  "the headers are larger than the limit of %d bytes", LIMIT_HEADER_BYTES);
    else
        read_header(call, (const char *)name, (const char *)value, &call->outcome);
    return 0;
}

static muster_status check_access(const struct rpc_call *call, muster_error *error)
{
    const enum identity_kind kind = call->identity.kind;
    if (kind == IDENTITY_UNCHECKED || (call->route->kinds & RPC_KIND(kind)))
        return MUSTER_OK;

    char kinds[96] = "";
    for (unsigned i = 0; identity_kind_names[i] != NULL; i++) {
        if (call->route->kinds & RPC_KIND(i))
            text_append(kinds, sizeof kinds, "%s%s", kinds[0] != '\0' ? " or " : "",
                        identity_kind_names[i]);
    }
    return error_set(error, MUSTER_PERMISSION_DENIED, "%s needs a certificate of kind %s, not %s",
                     call->route->method->path + 1, kinds, identity_format(&call->identity).text);
}

static muster_status check_headers(struct rpc_call *call, muster_error *error)
{
    if (!call->connection->is_admitted)
        return error_copy(error, &call->connection->rejection);
    if (call->outcome.status != MUSTER_OK)
        return error_copy(error, &call->outcome);
    if (call->route == NULL)
        return error_set(error, MUSTER_UNIMPLEMENTED, "the request has no path");
    if (call->content == CONTENT_UNKNOWN) {
        call->http_status = 415;
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the content type must be application/grpc or application/json; with "
                         "curl, add " CURL_JSON);
    }
    const struct rpc_method *method = call->route->method;
    if (call->content != CONTENT_GRPC &&
        (method->streams_requests || (method->streams_responses && call->content != CONTENT_JSON)))
        return error_set(error, MUSTER_UNIMPLEMENTED, "%s streams, so call it with gRPC",
                         method->path + 1);
    if (clock_now_ms() >= call->deadline_ms)
        return error_set(error, MUSTER_DEADLINE_EXCEEDED, "the call's deadline passed");
    return check_access(call, error);
}

static void refuse(struct rpc_call *call, const muster_error *error)
{
    /* A JSON error quotes the request, which may hold a lease or a value, so it is not logged. */
    static const muster_error unquoted = {.message = "its JSON is wrong, as the reply explains"};
    /* call_end logs denials, including those that come from handlers. */
    if (error->status != MUSTER_PERMISSION_DENIED)
        call_log_refusal(call, log_refusal, call->has_wrong_json ? &unquoted : error);
    call_end(call, error);
}

static void run_handler(struct rpc_call *call, const ProtobufCMessage *request)
{
    call->is_held = true;
    set_timer(call);
    call->route->handle(call->server->options.context, call, request);
}

/* Decodes the first `size` received bytes, and passes the message to the handler. */
static muster_status deliver(struct rpc_call *call, size_t size, muster_error *error)
{
    const ProtobufCMessageDescriptor *type = call->route->method->request;
    struct arena arena = MESSAGE_ARENA_INIT;
    ProtobufCMessage *request;
    muster_status status;
    if (call->content == CONTENT_GRPC) {
        status = frame_take(&call->received, size, type, &arena, &request, error);
        call->server->unparsed_bytes -= size;
    } else if (call->content == CONTENT_JSON) {
        status = json_decode(type, buffer_data(&call->received), size, &arena, &request, error);
        call->has_wrong_json = status == MUSTER_INVALID_ARGUMENT;
    } else {
        status = message_decode(type, buffer_data(&call->received), size, &arena, &request, error);
    }
    if (!call->route->method->streams_requests)
        call_drop_received(call);
    if (status == MUSTER_OK)
        run_handler(call, request);
    arena_fini(&arena);
    return status;
}

static muster_status read_single(struct rpc_call *call, muster_error *error)
{
    const size_t held = buffer_size(&call->received);
    size_t size = held;
    if (call->content == CONTENT_GRPC) {
        const muster_status status =
            frame_measure(&call->received, LIMIT_REQUEST_BYTES, &size, error);
        if (status != MUSTER_OK)
            return status;
        if ((size > 0 && size < held) || (held == 0 && call->has_all_requests))
            return error_set(error, MUSTER_UNIMPLEMENTED, "%s takes exactly one message",
                             call->route->method->path + 1);
        if (size == 0 && call->has_all_requests)
            return error_set(error, MUSTER_INTERNAL, "the request ends in the middle of a message");
    } else if (held > LIMIT_REQUEST_BYTES) {
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the message is larger than the limit of %d bytes", LIMIT_REQUEST_BYTES);
    }
    if (!call->has_all_requests)
        return MUSTER_OK;
    call->has_told_end = true;
    return deliver(call, size, error);
}

static muster_status read_stream(struct rpc_call *call, muster_error *error)
{
    while (!call->is_paused && !call->is_ended) {
        size_t size;
        muster_status status = frame_measure(&call->received, LIMIT_REQUEST_BYTES, &size, error);
        if (status == MUSTER_OK && size > 0)
            status = deliver(call, size, error);
        if (status != MUSTER_OK)
            return status;
        if (size == 0)
            break;
    }
    /* Free the empty buffer, since a pause may be long and the last message may have been large. */
    if (call->is_paused && buffer_size(&call->received) == 0)
        call_drop_received(call);
    if (call->is_paused || call->is_ended || !call->has_all_requests)
        return MUSTER_OK;
    if (buffer_size(&call->received) > 0)
        return error_set(error, MUSTER_INTERNAL, "the request ends in the middle of a message");
    call->has_told_end = true;
    run_handler(call, NULL);
    return MUSTER_OK;
}

static void read_requests(struct rpc_call *call)
{
    if (!call->is_ended && !call->has_told_end) {
        muster_error error;
        if ((call->route->method->streams_requests ? read_stream : read_single)(call, &error) !=
            MUSTER_OK)
            refuse(call, &error);
    }
    if (call->withheld_bytes > 0 && (!call->is_paused || call->is_ended)) {
        nghttp2_session_consume_stream(call->connection->http2.session, call->stream_id,
                                       call->withheld_bytes);
        call->withheld_bytes = 0;
    }
}

static void keep(struct rpc_call *call, const uint8_t *data, size_t size)
{
    muster_error error;
    const size_t limit = call->server->limits.unparsed_bytes;
    if (call->server->unparsed_bytes + size <= limit &&
        buffer_append(&call->received, data, size)) {
        call->server->unparsed_bytes += size;
        return;
    }
    error_set(&error, MUSTER_UNAVAILABLE,
              "unfinished requests already hold the limit of %zu bytes; try again", limit);
    refuse(call, &error);
}

static int on_data(nghttp2_session *session, uint8_t flags UNUSED, int32_t stream_id,
                   const uint8_t *data, size_t size, void *context UNUSED)
{
    /* The connection's credit always returns, so that one paused call cannot stall the others. */
    nghttp2_session_consume_connection(session, size);
    struct rpc_call *call = find_call(session, stream_id);
    if (call == NULL)
        return 0;

    call->withheld_bytes += size;
    if (!call->is_ended) {
        keep(call, data, size);
    } else if ((call->discarded_bytes += size) > LIMIT_DISCARDED_BYTES) {
        call->has_all_requests = true;
        call_respond(call);
    }
    read_requests(call);
    return 0;
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct rpc_connection *connection = context;
    if (frame->hd.type == NGHTTP2_SETTINGS)
        connection_on_settings(connection);
    struct rpc_call *call = find_call(session, frame->hd.stream_id);
    if (call == NULL || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;

    if (is_request(frame)) {
        muster_error error;
        call->has_all_headers = true;
        if (check_headers(call, &error) != MUSTER_OK)
            refuse(call, &error);
        if (call->deadline_ms != DEADLINE_NEVER)
            set_timer(call);
    }
    if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
        call->has_all_requests = true;
        read_requests(call);
        call_respond(call);
    }
    return 0;
}

/* Tells a caller that is still sending to stop, once the whole answer has been sent. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context UNUSED)
{
    const bool has_stream = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    if (has_stream && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) &&
        nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id) == 0)
        nghttp2_submit_rst_stream(session, 0, frame->hd.stream_id, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t stream_id, uint32_t code UNUSED,
                            void *context)
{
    struct rpc_connection *connection = context;
    struct rpc_call *call = find_call(session, stream_id);
    if (call != NULL)
        call_detach(call);
    /* GOAWAY waits for the last call to end, since some clients read nothing after it. */
    if (!connection->is_admitted && connection->calls.count == 0)
        connection_send_goaway(connection);
    return 0;
}

const struct http2_callbacks call_callbacks = {
    .begin_headers = on_begin_headers,
    .header = on_header,
    .data = on_data,
    .frame_received = on_frame_received,
    .frame_sent = on_frame_sent,
    .stream_closed = on_stream_closed,
};

void call_notify_handler(struct rpc_call *call)
{
    void *context = call->server->options.context;
    if (!call->is_held)
        return;
    if (call->is_ended) {
        if (call->observer != NULL)
            call->observer->cancelled(context, call->item);
        call_release(call);
        return;
    }
    if (call->owes_drained && buffer_size(&call->unsent) == 0) {
        call->owes_drained = false;
        call->observer->drained(context, call->item);
    }
    read_requests(call);
    connection_flush_soon(call->connection);
}
