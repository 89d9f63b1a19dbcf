#include "common/rpc/call_response.h"

#include <stdlib.h>

#include "common/rpc/flush.h"
#include "common/rpc/frame.h"
#include "common/rpc/json.h"
#include "common/rpc/server_data.h"

static void free_if_unused(struct rpc_call *call)
{
    if (call->connection == NULL && !call->is_held) {
        list_remove(&call->in_pending);
        for (enum metadata_place place = 0; place < METADATA_PLACES; place++)
            buffer_fini(&call->metadata[place]);
        free(call);
    }
}

static void subtract_unsent(struct rpc_call *call, size_t size)
{
    call->connection->unsent_bytes -= size;
    call->server->unsent_bytes -= size;
}

static void drop_unsent(struct rpc_call *call)
{
    subtract_unsent(call, buffer_size(&call->unsent));
    buffer_fini(&call->unsent);
}

void call_drop_received(struct rpc_call *call)
{
    call->server->unparsed_bytes -= buffer_size(&call->received);
    buffer_fini(&call->received);
}

void call_notify_handler_soon(struct rpc_call *call)
{
    if (!call->is_held)
        return;
    list_append(&call->server->pending, &call->in_pending, call);
    rpc_server_flush_soon(call->server);
}

void call_detach(struct rpc_call *call)
{
    timer_heap_cancel(&call->server->timers, &call->timer);
    call_drop_received(call);
    drop_unsent(call);
    list_remove(&call->in_connection);
    call->server->call_count--;
    call->connection = NULL;
    call->is_ended = true;
    call_notify_handler_soon(call);
    free_if_unused(call);
}

void call_release(struct rpc_call *call)
{
    call->is_held = false;
    free_if_unused(call);
}

void call_reset(struct rpc_call *call, uint32_t http2_error)
{
    nghttp2_submit_rst_stream(call->connection->http2.session, 0, call->stream_id, http2_error);
    drop_unsent(call);
    call->is_ended = call->has_headers_sent = true;
    call_notify_handler_soon(call);
    connection_flush_soon(call->connection);
}

static ssize_t provide(nghttp2_session *session, int32_t stream_id, uint8_t *frame, size_t capacity,
                       uint32_t *flags, nghttp2_data_source *source, void *context UNUSED)
{
    struct rpc_call *call = source->ptr;
    const size_t size = http2_fill(&call->unsent, frame, capacity);
    subtract_unsent(call, size);
    call->connection->has_read = true;
    if (buffer_size(&call->unsent) > 0)
        return (ssize_t)size;

    buffer_fini(&call->unsent);
    if (!call->is_ended) {
        if (call->owes_drained)
            call_notify_handler_soon(call);
        return size > 0 ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;
    }
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (call->content == CONTENT_GRPC) {
        struct header_block trailers = {0};
        header_add_status(&trailers, call->has_failed ? &call->outcome : NULL);
        header_add_metadata(&trailers, &call->metadata[METADATA_OF_TRAILERS]);
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (nghttp2_submit_trailer(session, stream_id, trailers.fields, trailers.count) != 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return (ssize_t)size;
}

static void describe_bare_response(const struct rpc_call *call, struct header_block *headers)
{
    if (call->has_failed) {
        header_add(headers, ":status", "%d",
                   call->http_status != 0 ? call->http_status
                                          : connect_code_of(call->outcome.status)->http_status);
        header_add(headers, "content-type", "application/json");
        header_add_blame(headers, &call->outcome);
    } else {
        header_add(headers, ":status", "200");
        header_add(headers, "content-type", "application/%s",
                   call->content == CONTENT_PROTO           ? "proto"
                   : call->route->method->streams_responses ? "x-ndjson"
                                                            : "json");
    }
    if (call->is_ended)
        header_add(headers, "content-length", "%zu", buffer_size(&call->unsent));
}

static void submit(struct rpc_call *call)
{
    nghttp2_session *session = call->connection->http2.session;
    connection_flush_soon(call->connection);
    if (call->has_headers_sent) {
        nghttp2_session_resume_data(session, call->stream_id);
        return;
    }

    struct header_block headers = {0};
    const bool is_trailers_only = call->content == CONTENT_GRPC && buffer_size(&call->unsent) == 0;
    if (call->content == CONTENT_GRPC) {
        header_add(&headers, ":status", "200");
        header_add(&headers, "content-type", "application/grpc");
        header_add(&headers, "grpc-accept-encoding", "identity");
        header_add_metadata(&headers, &call->metadata[METADATA_OF_HEADERS]);
    } else {
        describe_bare_response(call, &headers);
    }
    if (is_trailers_only) {
        header_add_status(&headers, call->has_failed ? &call->outcome : NULL);
        header_add_metadata(&headers, &call->metadata[METADATA_OF_TRAILERS]);
    }
    const nghttp2_data_provider provider = {.source.ptr = call, .read_callback = provide};
    call->has_headers_sent = true;
    if (nghttp2_submit_response(session, call->stream_id, headers.fields, headers.count,
                                is_trailers_only ? NULL : &provider) != 0)
        call_reset(call, NGHTTP2_INTERNAL_ERROR);
}

void call_respond(struct rpc_call *call)
{
    /* curl loses an answer that comes before it has sent the whole request. */
    if (call->is_ended && (call->content == CONTENT_GRPC || call->has_all_requests))
        submit(call);
}

void call_log_refusal(const struct rpc_call *call, void (*write)(struct log *, const char *, ...),
                      const muster_error *error)
{
    write(call->server->options.log, "refused %s from %s, at %s: %s",
          call->route != NULL ? call->route->method->path + 1 : "a call",
          identity_format(&call->identity).text, call->connection->address.text, error->message);
}

/* Counts what was appended to the unsent buffer since it held `before` bytes. If the append failed,
 * resets the call and returns false. */
static bool account(struct rpc_call *call, size_t before, bool is_appended)
{
    call->connection->unsent_bytes += buffer_size(&call->unsent) - before;
    call->server->unsent_bytes += buffer_size(&call->unsent) - before;
    if (!is_appended)
        call_reset(call, NGHTTP2_INTERNAL_ERROR);
    return is_appended;
}

static muster_status check_backlog(const struct rpc_call *call, muster_error *error)
{
    const size_t own = call->connection->unsent_bytes;
    if (own > LIMIT_UNSENT_BYTES)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "responses that this connection has not read are past the limit of %d "
                         "bytes",
                         LIMIT_UNSENT_BYTES);
    if (own > LIMIT_UNSENT_SHARE_BYTES && call->server->unsent_bytes > LIMIT_ALL_UNSENT_BYTES)
        return error_set(error, MUSTER_UNAVAILABLE,
                         "responses that callers have not read are past the limit of %d bytes; "
                         "try again",
                         LIMIT_ALL_UNSENT_BYTES);
    return MUSTER_OK;
}

static void append_error(struct rpc_call *call)
{
    const size_t before = buffer_size(&call->unsent);
    account(call, before,
            json_encode_error(&call->outcome, call->has_headers_sent, &call->unsent) &&
                buffer_append(&call->unsent, "\n", 1));
}

void call_end(struct rpc_call *call, const muster_error *error)
{
    if (call->connection == NULL)
        return;
    if (!call->is_ended) {
        call->is_ended = true;
        const struct rpc_server_options *options = &call->server->options;
        if (options->ended != NULL)
            options->ended(options->context, call->route,
                           error != NULL ? error->status : MUSTER_OK);
        call->has_failed = error != NULL;
        if (error != NULL)
            call->outcome = *error;
        if (error != NULL && error->status == MUSTER_PERMISSION_DENIED)
            call_log_refusal(call, log_denial, error);
        if (error != NULL && !call->has_headers_sent)
            drop_unsent(call);
        if (error != NULL && call->content != CONTENT_GRPC)
            append_error(call);
        call_drop_received(call);
        call_notify_handler_soon(call);
    }
    call_respond(call);
}

void call_queue_response(struct rpc_call *call, const ProtobufCMessage *response)
{
    if (call->is_ended)
        return;
    struct buffer *unsent = &call->unsent;
    const size_t before = buffer_size(unsent);
    const bool is_appended = call->content == CONTENT_GRPC ? frame_append(unsent, response)
                             : call->content == CONTENT_PROTO
                                 ? message_encode(response, unsent)
                                 : json_encode(response, unsent) && buffer_append(unsent, "\n", 1);
    call->owes_drained = call->observer != NULL && call->observer->drained != NULL;
    muster_error error;
    if (!account(call, before, is_appended))
        return;
    if (check_backlog(call, &error) == MUSTER_OK) {
        if (call->route->method->streams_responses)
            submit(call);
        return;
    }
    call_log_refusal(call, log_refusal, &error);
    /* Part of a message may have been sent already, and then only a reset can end the call. */
    if (call->has_headers_sent)
        call_reset(call, NGHTTP2_ENHANCE_YOUR_CALM);
    else
        call_end(call, &error);
}
