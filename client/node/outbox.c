#include "client/node/outbox.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/net/backoff.h"
#include "common/rpc/message.h"

struct outbox {
    struct rpc_channel *channel;
    struct event *again;
    struct list notes;
    bool is_resting;
};

struct note {
    struct outbox *outbox;
    struct list_entry entry;
    const struct rpc_method *method;
    struct buffer bytes;
    struct rpc_request *pending;
};

static void note_free(struct note *note)
{
    rpc_request_cancel(note->pending);
    list_remove(&note->entry);
    buffer_fini(&note->bytes);
    free(note);
}

/* The channel spaces out the attempts to connect. */
static void rest(struct outbox *outbox)
{
    if (!outbox->is_resting)
        loop_after(outbox->again, BACKOFF_FIRST_MS);
    outbox->is_resting = true;
}

static void on_done(void *context, const muster_error *error)
{
    struct note *note = context;
    note->pending = NULL;
    if (error != NULL && error->status == MUSTER_UNAVAILABLE)
        rest(note->outbox);
    else
        note_free(note);
}

static void start(struct note *note)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    ProtobufCMessage *message;
    const struct rpc_request_options options = {DEADLINE_NEVER, .done = on_done, .context = note};
    if (message_decode(note->method->request, buffer_data(&note->bytes), buffer_size(&note->bytes),
                       &arena, &message, NULL) == MUSTER_OK)
        note->pending = rpc_request_start(note->outbox->channel, note->method, message, &options);
    if (note->pending == NULL)
        note_free(note);
    arena_fini(&arena);
}

static void on_again(int fd UNUSED, short events UNUSED, void *context)
{
    struct outbox *outbox = context;
    outbox->is_resting = false;
    LIST_EACH (struct note, note, &outbox->notes, entry) {
        if (note->pending == NULL)
            start(note);
    }
}

struct outbox *outbox_new(struct event_base *loop, struct rpc_channel *channel)
{
    struct outbox *outbox = calloc(1, sizeof *outbox);
    if (outbox == NULL || (outbox->again = evtimer_new(loop, on_again, outbox)) == NULL) {
        free(outbox);
        return NULL;
    }
    outbox->channel = channel;
    return outbox;
}

void outbox_free(struct outbox *outbox)
{
    if (outbox == NULL)
        return;
    LIST_EACH (struct note, note, &outbox->notes, entry)
        note_free(note);
    loop_event_free(outbox->again);
    free(outbox);
}

void outbox_send(struct outbox *outbox, const struct rpc_method *method,
                 const ProtobufCMessage *message)
{
    struct note *note = outbox != NULL ? malloc(sizeof *note) : NULL;
    if (note == NULL)
        return;
    *note = (struct note){outbox, .method = method};
    if (outbox->notes.count == LIMIT_UNTOLD_NOTES)
        note_free(list_first(&outbox->notes));
    list_append(&outbox->notes, &note->entry, note);
    if (!message_encode(message, &note->bytes))
        note_free(note);
    else if (outbox->is_resting)
        on_again(-1, 0, outbox);
    else
        start(note);
}
