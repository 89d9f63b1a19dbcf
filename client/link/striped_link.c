#include "client/link/striped_link.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "client/link/socket_link.h"
#include "client/link/stripe_run.h"
#include "common/net/tcp_estimates.h"

enum {
    MASK_BYTES = sizeof(uint64_t),
    MOST_HEAD_BYTES = 64,
    CACHE_LINE_BYTES = 64,
    /* A connection within a host is being limited if so many runs in a row find it this slow. */
    SLOW_RUNS = 4,
    SLOW_BYTES_PER_S = 300 * MIB,
};

/* One direction's progress through a long message. */
struct long_message {
    size_t left; /* The bytes after the present run. */
    struct stripe_run run;
    /* While the pool runs, these are the pieces that its tasks work on. */
    struct stripe_piece *tasks[LIMIT_STRIPES];
};

struct striped_link {
    struct link link;
    struct link *first; /* Stripe 0, which short messages reach without an atomic load. */
    struct link *_Atomic stripes[LIMIT_STRIPES];
    _Atomic uint32_t open_mask;
    _Atomic uint32_t lost_mask;
    struct stripe_owner owner;

    struct long_message out;
    uint32_t slow_runs;
    const uint8_t *out_run; /* Where the run starts in the caller's memory. */
    size_t offered;         /* How much of the run the caller has offered. */
    /* The message's head and the run's mask, which go before the first piece. */
    uint8_t preamble[MOST_HEAD_BYTES + MASK_BYTES];
    size_t preamble_start;
    size_t preamble_end;
    uint32_t unflushed_mask; /* Of the stripes other than 0. */
    bool is_backed_up;       /* The last send could not take all that it was offered. */
    bool has_send_failed;    /* The message is cut off, so nothing may follow it. */

    struct long_message in;
    /* The run goes to the caller's memory, or to `run_buffer`. This is where its byte at the offset
     * `target_offset` belongs. */
    uint8_t *target;
    size_t target_offset;
    size_t room; /* How much of the run may be written there. */
    uint64_t in_mask;
    size_t in_mask_done;
    uint8_t *run_buffer; /* Allocated for the first long message that is read by peeking. */
};

static struct striped_link *striped_link_of(struct link *link)
{
    return CONTAINER_OF(link, struct striped_link, link);
}

static bool is_under_way(const struct long_message *message)
{
    return (message->left | message->run.size) != 0;
}

/* Passes on a stripe's result, and its error if it has failed. */
static ssize_t checked(struct striped_link *self, const struct link *stripe, ssize_t result)
{
    if (result < 0)
        self->link.error = stripe->error;
    return result;
}

static void start_run(struct long_message *message, uint32_t mask)
{
    stripe_run_start(&message->run, mask, MIN(message->left, RUN_BYTES));
    message->left -= message->run.size;
}

static void advance(struct stripe_run *run, size_t size)
{
    run->done += size;
    if (run->done == run->size)
        run->size = 0;
}

/* Runs the first `count` of the message's tasks. Returns false if one has failed. */
static bool run_tasks(struct striped_link *self, const struct long_message *message,
                      pool_task *task, uint32_t count, bool wants_help)
{
    thread_pool_run(self->owner.pool, task, self, wants_help ? count : 0);
    for (uint32_t i = 0; i < count; i++) {
        if (!wants_help)
            task(self, i);
        if (message->tasks[i]->has_failed) {
            self->link.error = self->stripes[message->tasks[i]->stripe]->error;
            return false;
        }
    }
    return true;
}

static void begin_message(struct link *link, short direction, size_t size)
{
    struct striped_link *self = striped_link_of(link);
    (direction == POLLOUT ? &self->out : &self->in)->left = size;
    if (self->owner.needs_stripes != NULL)
        self->owner.needs_stripes(self->owner.context);
    self->owner.needs_stripes = NULL;
}

/* Flushes the stripes in the mask, which must not include stripe 0. Returns false on failure. */
static bool flush_stripes(struct striped_link *self, uint32_t mask)
{
    for (; mask != 0; mask &= mask - 1) {
        struct link *stripe = self->stripes[__builtin_ctz(mask)];
        const ssize_t flushed = checked(self, stripe, stripe->ops->flush(stripe));
        if (flushed < 0)
            return false;
        if (flushed > 0)
            self->unflushed_mask &= ~(mask & -mask);
    }
    return true;
}

static int striped_flush(struct link *link)
{
    struct striped_link *self = striped_link_of(link);
    if (!flush_stripes(self, self->unflushed_mask))
        return -1;
    const int flushed = (int)checked(self, self->first, self->first->ops->flush(self->first));
    return flushed > 0 ? self->unflushed_mask == 0 : flushed;
}

/* Gives the mask of the stripes that are worth using now. */
static uint32_t find_useful_stripes(struct striped_link *self)
{
    if (!self->owner.is_within_host || self->slow_runs == SLOW_RUNS ||
        thread_pool_size(self->owner.pool) > 0)
        return self->open_mask;
    const bool is_slow = socket_delivery_bytes_per_s(self->link.fd) < SLOW_BYTES_PER_S;
    self->slow_runs = is_slow ? self->slow_runs + 1 : 0;
    return 1;
}

static void start_sending_run(struct striped_link *self, const void *head, size_t head_size)
{
    assert(head_size <= MOST_HEAD_BYTES);
    const uint64_t mask =
        stripe_run_choose(find_useful_stripes(self), MIN(self->out.left, RUN_BYTES));
    start_run(&self->out, (uint32_t)mask);
    if (head_size > 0)
        memcpy(self->preamble, head, head_size);
    memcpy(self->preamble + head_size, &mask, MASK_BYTES);
    self->preamble_start = 0;
    self->preamble_end = head_size + MASK_BYTES;
}

static bool has_bytes_to_send(const struct striped_link *self, const struct stripe_piece *piece)
{
    return piece->next < MIN(piece->end, self->offered);
}

static void send_piece(void *context, uint32_t index)
{
    struct striped_link *self = context;
    struct stripe_piece *piece = self->out.tasks[index];
    struct link *stripe = self->stripes[piece->stripe];
    const bool is_first = piece->stripe == 0;
    const size_t head_size = is_first ? self->preamble_end - self->preamble_start : 0;
    const ssize_t taken = stripe->ops->send(
        stripe, is_first ? self->preamble + self->preamble_start : NULL, head_size,
        self->out_run + piece->next, MIN(piece->end, self->offered) - piece->next);
    piece->has_failed = taken < 0;
    if (taken <= 0)
        return;
    if (is_first)
        self->preamble_start += MIN((size_t)taken, head_size);
    piece->next += (size_t)taken - MIN((size_t)taken, head_size);
}

/* Waking the pool for sockets that are still full would only keep its cores busy. */
static bool can_pool_help_sending(const struct striped_link *self, uint32_t count)
{
    if (count < 2 || thread_pool_size(self->owner.pool) == 0)
        return false;
    struct pollfd polled[LIMIT_STRIPES];
    for (uint32_t i = 0; i < count; i++)
        polled[i] = (struct pollfd){self->stripes[self->out.tasks[i]->stripe]->fd, POLLOUT, 0};
    return !self->is_backed_up || poll(polled, count, 0) > 1;
}

/* Gives each stripe what has been offered of its piece. Returns false on failure. */
static bool send_pieces(struct striped_link *self)
{
    struct stripe_run *run = &self->out.run;
    uint32_t count = 0;
    uint32_t busy_mask = 0;
    for (struct stripe_piece *piece = run->pieces; piece < run->pieces + run->count; piece++) {
        if (has_bytes_to_send(self, piece)) {
            self->out.tasks[count++] = piece;
            busy_mask |= 1U << piece->stripe;
        }
    }
    if (!run_tasks(self, &self->out, send_piece, count, can_pool_help_sending(self, count)))
        return false;
    self->unflushed_mask |= busy_mask & ~1U;
    /* The peer may be waiting for the end of a piece that has been taken but has not left. */
    return flush_stripes(self, self->unflushed_mask & ~busy_mask) &&
           (busy_mask & 1 || checked(self, self->first, self->first->ops->flush(self->first)) >= 0);
}

static ssize_t striped_send(struct link *link, const void *head, size_t head_size, const void *data,
                            size_t size)
{
    struct striped_link *self = striped_link_of(link);
    if (!is_under_way(&self->out))
        return checked(self, self->first,
                       self->first->ops->send(self->first, head, head_size, data, size));
    if (self->has_send_failed)
        return -1;
    struct stripe_run *run = &self->out.run;
    if (run->size == 0)
        start_sending_run(self, head, head_size);
    self->out_run = (const uint8_t *)data - run->done;
    self->offered = MIN(run->done + size, run->size);
    self->has_send_failed = !send_pieces(self);
    if (self->has_send_failed)
        return -1;
    const size_t taken = MIN(stripe_run_moved(run), self->offered) - run->done;
    self->is_backed_up = run->done + taken < self->offered;
    advance(run, taken);
    return (ssize_t)(head_size + taken);
}

/* Reads the next run's mask. Returns 1 once the run has started, 0 to wait, or -1 on failure. */
static ssize_t start_receiving_run(struct striped_link *self)
{
    while (self->in_mask_done < MASK_BYTES) {
        const ssize_t got =
            self->first->ops->receive(self->first, (uint8_t *)&self->in_mask + self->in_mask_done,
                                      MASK_BYTES - self->in_mask_done);
        if (got <= 0)
            return checked(self, self->first, got);
        self->in_mask_done += (size_t)got;
    }
    if (!(self->in_mask & 1) || self->in_mask >> self->link.stripe_limit != 0) {
        error_set(&self->link.error, MUSTER_DATA_LOSS,
                  "the peer named stripes that it cannot have");
        return -1;
    }
    self->in_mask_done = 0;
    start_run(&self->in, (uint32_t)self->in_mask);
    return 1;
}

static bool has_room_to_receive(const struct striped_link *self, const struct stripe_piece *piece)
{
    return piece->next < MIN(piece->end, self->room) && self->stripes[piece->stripe] != NULL;
}

static void receive_piece(void *context, uint32_t index)
{
    struct striped_link *self = context;
    struct stripe_piece *piece = self->in.tasks[index];
    struct link *stripe = self->stripes[piece->stripe];
    uint8_t *to = self->target + (piece->next - self->target_offset);
    const size_t size = MIN(piece->end, self->room) - piece->next;
    const ssize_t got = self->target == self->run_buffer ? socket_link_read(stripe, to, size)
                                                         : stripe->ops->receive(stripe, to, size);
    piece->has_failed = got < 0;
    piece->next += (size_t)MAX(got, 0);
}

/* Makes a task of each piece that has bytes waiting, and returns their number. */
static uint32_t find_arrived_pieces(struct striped_link *self)
{
    struct stripe_run *run = &self->in.run;
    struct pollfd polled[LIMIT_STRIPES];
    for (uint32_t i = 0; i < run->count; i++) {
        const struct stripe_piece *piece = &run->pieces[i];
        const int fd = has_room_to_receive(self, piece) ? self->stripes[piece->stripe]->fd : -1;
        polled[i] = (struct pollfd){fd, POLLIN, 0};
    }
    poll(polled, run->count, 0);
    uint32_t count = 0;
    for (uint32_t i = 0; i < run->count; i++) {
        struct stripe_piece *piece = &run->pieces[i];
        if (polled[i].fd >= 0 &&
            (polled[i].revents != 0 || socket_link_has_input(self->stripes[piece->stripe])))
            self->in.tasks[count++] = piece;
    }
    return count;
}

/* Reads more of the run. Returns how many bytes the caller can take, 0 to wait, or -1.
 *
 * Without threads, a piece is read only when its turn has come, so that it is still in the cache
 * when it is used. If that piece has not arrived, the later ones are read, which keeps their
 * windows open. */
static ssize_t receive_pieces(struct striped_link *self)
{
    struct stripe_run *run = &self->in.run;
    if (stripe_run_moved(run) > run->done)
        return (ssize_t)(stripe_run_moved(run) - run->done);
    if (self->in_mask & self->lost_mask) {
        error_set(&self->link.error, MUSTER_UNAVAILABLE, "one of its connections failed to open");
        return -1;
    }
    self->in.tasks[0] = &run->pieces[stripe_run_first_open(run)];
    const bool goes_in_turn = (run->count == 1 || thread_pool_size(self->owner.pool) == 0) &&
                              has_room_to_receive(self, self->in.tasks[0]);
    if (goes_in_turn && !run_tasks(self, &self->in, receive_piece, 1, false))
        return -1;
    if (stripe_run_moved(run) == run->done && run->count > 1 &&
        !run_tasks(self, &self->in, receive_piece, find_arrived_pieces(self), true))
        return -1;
    return (ssize_t)(stripe_run_moved(run) - run->done);
}

static ssize_t striped_peek(struct link *link, size_t wanted, const uint8_t **data)
{
    struct striped_link *self = striped_link_of(link);
    if (!is_under_way(&self->in))
        return checked(self, self->first, self->first->ops->peek(self->first, wanted, data));
    if (self->run_buffer == NULL &&
        (self->run_buffer = aligned_alloc(CACHE_LINE_BYTES, RUN_BYTES)) == NULL) {
        error_no_memory(&link->error);
        return -1;
    }
    const ssize_t started = self->in.run.size != 0 ? 1 : start_receiving_run(self);
    if (started <= 0)
        return started;
    /* An empty buffer is used again from its start, which is still in the cache. */
    if (!stripe_run_holds_bytes(&self->in.run))
        self->target_offset = self->in.run.done;
    self->target = self->run_buffer;
    self->room = self->in.run.size;
    *data = self->run_buffer + (self->in.run.done - self->target_offset);
    return receive_pieces(self);
}

static void striped_release(struct link *link, size_t size)
{
    struct striped_link *self = striped_link_of(link);
    if (is_under_way(&self->in))
        advance(&self->in.run, size);
    else
        self->first->ops->release(self->first, size);
}

static ssize_t striped_receive(struct link *link, void *data, size_t size)
{
    struct striped_link *self = striped_link_of(link);
    if (!is_under_way(&self->in))
        return checked(self, self->first, self->first->ops->receive(self->first, data, size));
    struct stripe_run *run = &self->in.run;
    const ssize_t started = run->size != 0 ? 1 : start_receiving_run(self);
    if (started <= 0)
        return started;
    self->target = data;
    self->target_offset = run->done;
    self->room = MIN(run->done + size, run->size);
    const ssize_t got = receive_pieces(self);
    advance(run, (size_t)MAX(got, 0));
    return got;
}

/* Gives the mask of the stripes that a blocked send or flush waits for. */
static uint32_t find_full_stripes(const struct striped_link *self)
{
    const struct stripe_run *run = &self->out.run;
    uint32_t mask = 0;
    for (uint32_t i = 0; run->size != 0 && i < run->count; i++)
        mask |= (uint32_t)has_bytes_to_send(self, &run->pieces[i]) << run->pieces[i].stripe;
    for (uint32_t left = self->unflushed_mask | 1; left != 0; left &= left - 1) {
        if (!socket_link_is_flushed(self->stripes[__builtin_ctz(left)]))
            mask |= left & -left;
    }
    return mask != 0 ? mask : 1;
}

/* Gives the mask of the stripes that a blocked read waits for. */
static uint32_t find_empty_stripes(const struct striped_link *self)
{
    const struct stripe_run *run = &self->in.run;
    uint32_t mask = run->size == 0;
    for (uint32_t i = 0; run->size != 0 && i < run->count; i++)
        mask |= (uint32_t)has_room_to_receive(self, &run->pieces[i]) << run->pieces[i].stripe;
    return mask;
}

/* The entry for each stripe is at the index of its number. */
static size_t striped_arm(struct link *link, short events, struct pollfd polled[LIMIT_STRIPES])
{
    struct striped_link *self = striped_link_of(link);
    const uint32_t full = events & POLLOUT ? find_full_stripes(self) : 0;
    const uint32_t empty = events & POLLIN ? find_empty_stripes(self) : 0;
    const size_t count = 32 - (size_t)__builtin_clz(full | empty | 1);
    for (size_t i = 0; i < count; i++) {
        struct link *stripe = self->stripes[i];
        const short awaited =
            (short)((full >> i & 1 ? POLLOUT : 0) | (empty >> i & 1 ? POLLIN : 0));
        polled[i] = (struct pollfd){.fd = -1};
        if (awaited != 0)
            stripe->ops->arm(stripe, awaited, &polled[i]);
    }
    return count;
}

static void striped_disarm(struct link *link, const struct pollfd *polled, size_t count)
{
    struct striped_link *self = striped_link_of(link);
    for (size_t i = 0; i < count; i++) {
        struct link *stripe = self->stripes[i];
        if (polled[i].fd >= 0)
            stripe->ops->disarm(stripe, &polled[i], 1);
    }
}

static size_t striped_list_sockets(const struct link *link, int sockets[LIMIT_STRIPES])
{
    const struct striped_link *self = striped_link_of((struct link *)link);
    size_t count = 0;
    for (uint32_t mask = self->open_mask; mask != 0; mask &= mask - 1)
        sockets[count++] = self->stripes[__builtin_ctz(mask)]->fd;
    return count;
}

static void striped_free(struct link *link)
{
    struct striped_link *self = striped_link_of(link);
    for (size_t i = 0; i < LIMIT_STRIPES; i++)
        link_free(self->stripes[i]);
    free(self->run_buffer);
    free(self);
}

struct link *striped_link_new(struct link *first, uint32_t limit)
{
    static const struct link_ops ops = {.send = striped_send,
                                        .flush = striped_flush,
                                        .peek = striped_peek,
                                        .release = striped_release,
                                        .receive = striped_receive,
                                        .arm = striped_arm,
                                        .disarm = striped_disarm,
                                        .free = striped_free,
                                        .begin_long_message = begin_message,
                                        .list_sockets = striped_list_sockets};
    struct striped_link *self = calloc(1, sizeof *self);
    if (self == NULL) {
        link_free(first);
        return NULL;
    }
    self->link = (struct link){.ops = &ops, .fd = first->fd, .stripe_limit = limit};
    self->first = first;
    striped_link_add(&self->link, 0, first);
    return &self->link;
}

void striped_link_set_owner(struct link *link, const struct stripe_owner *owner)
{
    striped_link_of(link)->owner = *owner;
}

void striped_link_add(struct link *link, uint32_t stripe, struct link *connection)
{
    struct striped_link *self = striped_link_of(link);
    self->stripes[stripe] = connection;
    self->open_mask |= 1U << stripe;
}

void striped_link_give_up(struct link *link, uint32_t stripe)
{
    striped_link_of(link)->lost_mask |= 1U << stripe;
}
