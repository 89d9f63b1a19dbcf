/* Striped links over real sockets, with both ends in one thread, and the pool that helps them. */
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>

#include "client/link/socket_link.h"
#include "client/link/stripe_run.h"
#include "client/link/striped_link.h"
#include "common/base/thread.h"
#include "tests/support/stream_pair.h"
#include "tests/support/unit.h"

enum {
    HEAD_BYTES = 40,
    MOST_BYTES = 3 * RUN_BYTES
};

/* One message, and how far each end has got with it. Both count the head. */
struct message {
    size_t size;
    size_t written;
    size_t offered;
    size_t read;
    size_t room;
    bool is_peeked;
};

static uint64_t seed = 7;
static uint8_t sent[HEAD_BYTES + MOST_BYTES];
static uint8_t received[HEAD_BYTES + MOST_BYTES];
static struct thread_pool *pool;
static struct link *sender;
static struct link *receiver;
static int requests_for_stripes;

static void count_request(void *context UNUSED)
{
    requests_for_stripes++;
}

static void connect_stripe(bool uses_tls, struct link *ends[2])
{
    struct stream *streams[2];
    stream_pair_new(uses_tls, SMALL_SEND_BUFFER, streams);
    ends[0] = socket_link_new(streams[0]);
    ends[1] = socket_link_new(streams[1]);
}

static void add_stripe(bool uses_tls, uint32_t stripe)
{
    struct link *ends[2];
    connect_stripe(uses_tls, ends);
    striped_link_add(sender, stripe, ends[0]);
    striped_link_add(receiver, stripe, ends[1]);
}

static void open_link(bool uses_tls, uint32_t threads)
{
    struct link *ends[2];
    connect_stripe(uses_tls, ends);
    pool = thread_pool_new();
    thread_pool_resize(pool, threads);
    sender = striped_link_new(ends[0], LIMIT_STRIPES);
    receiver = striped_link_new(ends[1], LIMIT_STRIPES);
    striped_link_set_owner(sender, &(struct stripe_owner){pool, count_request});
    striped_link_set_owner(receiver, &(struct stripe_owner){pool, NULL});
    requests_for_stripes = 0;
}

static void close_link(void)
{
    link_free(sender);
    link_free(receiver);
    thread_pool_free(pool);
}

/* Moves the end of an offer on, as an earlier transfer's progress does in the executor. */
static size_t extend(size_t *end, size_t done, size_t most)
{
    const size_t more = 1 + unit_random(&seed, 1U << unit_random(&seed, 22));
    *end = MIN(MAX(*end, done + more), most);
    return *end - done;
}

static ssize_t write_some(struct message *message)
{
    if (message->written == HEAD_BYTES + message->size)
        return MIN(sender->ops->flush(sender), 0);
    if (message->written == 0)
        link_begin_message(sender, POLLOUT, message->size);
    const size_t data_at = MAX(message->written, HEAD_BYTES);
    const size_t size = extend(&message->offered, data_at, HEAD_BYTES + message->size);
    const ssize_t taken = sender->ops->send(sender, sent + message->written,
                                            data_at - message->written, sent + data_at, size);
    message->written += (size_t)MAX(taken, 0);
    return taken;
}

static ssize_t read_some(struct message *message)
{
    const bool is_in_head = message->read < HEAD_BYTES;
    const size_t size = is_in_head
                            ? HEAD_BYTES - message->read
                            : extend(&message->room, message->read, HEAD_BYTES + message->size);
    const ssize_t got = message->is_peeked
                            ? link_receive_by_peeking(receiver, received + message->read, size)
                            : receiver->ops->receive(receiver, received + message->read, size);
    message->read += (size_t)MAX(got, 0);
    if (is_in_head && message->read == HEAD_BYTES)
        link_begin_message(receiver, POLLIN, message->size);
    return got;
}

/* Sleeps as the two ends' threads would. It must be woken, because one of them can go on. */
static void sleep_on_both(bool is_sending)
{
    struct pollfd polled[2 * LIMIT_STRIPES];
    const size_t reading = receiver->ops->arm(receiver, POLLIN, polled);
    const size_t writing = is_sending ? sender->ops->arm(sender, POLLOUT, polled + reading) : 0;
    REQUIRE(poll(polled, reading + writing, 60000) > 0);
    receiver->ops->disarm(receiver, polled, reading);
    sender->ops->disarm(sender, polled + reading, writing);
}

static struct message message_new(size_t size)
{
    for (size_t i = 0; i < HEAD_BYTES + size; i += 61)
        sent[i] = (uint8_t)unit_random(&seed, 256);
    memset(received, 0xEE, sizeof received);
    return (struct message){.size = size, .is_peeked = unit_random(&seed, 2) == 0};
}

/* Returns false if the receiver fails. */
static bool transfer(struct message *message)
{
    const size_t total = HEAD_BYTES + message->size;
    while (message->read < total) {
        const ssize_t taken = write_some(message);
        const bool is_sending = message->written < total || sender->ops->flush(sender) == 0;
        REQUIRE(taken >= 0);
        if (taken > 0 && unit_random(&seed, 4) > 0)
            continue;
        const ssize_t got = read_some(message);
        if (got < 0)
            return false;
        if (taken == 0 && got == 0)
            sleep_on_both(is_sending);
    }
    CHECK(memcmp(sent, received, total) == 0);
    CHECK(total == sizeof received || received[total] == 0xEE);
    return true;
}

static void messages_arrive_whole_while_stripes_are_added(void)
{
    const size_t sizes[] = {0,         1000,          LINK_LONG_BYTES - 1, LINK_LONG_BYTES,
                            RUN_BYTES, RUN_BYTES + 1, RUN_BYTES + 200000,  MOST_BYTES};
    for (uint32_t variant = 0; variant < 4; variant++) {
        const bool uses_tls = variant & 1;
        open_link(uses_tls, variant & 2);
        /* The stripes come in no order, so that the masks have gaps. */
        for (uint32_t step = 0; step < LIMIT_STRIPES; step++) {
            if (step > 0)
                add_stripe(uses_tls, step * 3 % LIMIT_STRIPES);
            for (int i = 0; i < 4; i++) {
                struct message message = message_new(sizes[unit_random(&seed, COUNT_OF(sizes))]);
                CHECK(transfer(&message));
            }
        }
        CHECK_NUMBER(requests_for_stripes, 1);
        close_link();
    }
}

static void a_short_message_has_the_same_bytes_as_without_stripes(void)
{
    open_link(false, 0);
    add_stripe(false, 1);
    link_begin_message(sender, POLLOUT, LINK_LONG_BYTES - 1);
    CHECK_NUMBER(sender->ops->send(sender, "head", 4, "data", 4), 8);
    REQUIRE(poll(&(struct pollfd){receiver->fd, POLLIN, 0}, 1, 60000) == 1);
    CHECK_NUMBER(recv(receiver->fd, received, sizeof received, 0), 8);
    CHECK(memcmp(received, "headdata", 8) == 0);
    CHECK_NUMBER(requests_for_stripes, 0);
    close_link();
}

static void a_run_is_divided_evenly_into_full_records(void)
{
    for (int trial = 0; trial < 2000; trial++) {
        const size_t size = trial % 2 == 0 ? RUN_BYTES : 1 + unit_random(&seed, RUN_BYTES);
        const uint32_t open = 1 | unit_random(&seed, 1U << LIMIT_STRIPES);
        const uint32_t mask = stripe_run_choose(open, size);
        CHECK((mask & 1) && (mask & ~open) == 0 && (size < RUN_BYTES || mask == open));
        struct stripe_run run;
        stripe_run_start(&run, mask, size);
        size_t end = 0;
        for (const struct stripe_piece *piece = run.pieces; piece < run.pieces + run.count;
             piece++) {
            CHECK(piece->next == end && end % PIECE_UNIT_BYTES == 0 && piece->end > end);
            CHECK(piece->end - end <= size / run.count + 2 * PIECE_UNIT_BYTES);
            end = piece->end;
        }
        CHECK_NUMBER(end, size);
    }
}

/* Starts a long message on two stripes, of which the receiver has only the first. */
static struct message send_ahead_of_the_handshake(struct link **late)
{
    struct link *ends[2];
    open_link(true, 0);
    connect_stripe(true, ends);
    striped_link_add(sender, 1, ends[0]);
    *late = ends[1];
    struct message message = message_new(LINK_LONG_BYTES);
    while (message.read < HEAD_BYTES + LINK_LONG_BYTES / 2)
        REQUIRE(write_some(&message) >= 0 && read_some(&message) >= 0);
    CHECK_NUMBER(read_some(&message), 0);
    return message;
}

static void a_receiver_waits_for_a_stripe_that_it_has_yet_to_get(void)
{
    struct link *late;
    struct message message = send_ahead_of_the_handshake(&late);
    striped_link_add(receiver, 1, late);
    CHECK(transfer(&message));
    close_link();

    message = send_ahead_of_the_handshake(&late);
    striped_link_give_up(receiver, 1);
    CHECK_NUMBER(read_some(&message), -1);
    CHECK_CONTAINS(receiver->error.message, "failed to open");
    link_free(late);
    close_link();
}

static void a_stripe_that_ends_fails_the_link(void)
{
    for (uint32_t threads = 0; threads < 2; threads++) {
        struct link *late;
        struct link *other[2];
        struct message message = send_ahead_of_the_handshake(&late);
        thread_pool_resize(pool, threads);
        connect_stripe(true, other);
        link_free(other[0]);
        striped_link_add(receiver, 1, other[1]);
        CHECK(!transfer(&message));
        CHECK_CONTAINS(receiver->error.message, "closed");
        link_free(late);
        close_link();
    }
}

static void nothing_follows_a_message_whose_stripe_has_failed(void)
{
    struct link *ends[2];
    open_link(false, 0);
    connect_stripe(false, ends);
    striped_link_add(sender, 1, ends[0]);
    shutdown(ends[0]->fd, SHUT_WR);
    link_begin_message(sender, POLLOUT, RUN_BYTES);
    CHECK_NUMBER(sender->ops->send(sender, sent, HEAD_BYTES, sent, RUN_BYTES), -1);
    CHECK_NUMBER(sender->ops->send(sender, sent, HEAD_BYTES, "a notice", 8), -1);
    CHECK_CONTAINS(sender->error.message, "broke");
    link_free(ends[1]);
    close_link();
}

static void a_mask_that_no_sender_would_write_is_refused(void)
{
    const uint64_t masks[] = {0, 2, 1 | 1 << LIMIT_STRIPES, 1 | 1ULL << 40};
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        open_link(false, 0);
        CHECK_NUMBER(sender->ops->send(sender, NULL, 0, &masks[i], sizeof *masks), sizeof *masks);
        link_begin_message(receiver, POLLIN, LINK_LONG_BYTES);
        sleep_on_both(false);
        CHECK_NUMBER(receiver->ops->receive(receiver, received, LINK_LONG_BYTES), -1);
        CHECK_CONTAINS(receiver->error.message, "stripes that it cannot have");
        close_link();
    }
}

static void count_run(void *context, uint32_t index)
{
    ((int *)context)[index]++;
}

static void *run_many_jobs(void *is_right)
{
    int runs[LIMIT_STRIPES] = {0};
    for (int job = 1; job <= 5000; job++) {
        thread_pool_run(pool, count_run, runs, LIMIT_STRIPES);
        for (size_t i = 0; i < LIMIT_STRIPES; i++)
            *(bool *)is_right &= runs[i] == job;
    }
    return NULL;
}

static void each_task_runs_once_while_callers_compete_and_the_pool_is_resized(void)
{
    pthread_t callers[2];
    bool is_right[2] = {true, true};
    pool = thread_pool_new();
    thread_pool_resize(pool, LIMIT_LINK_THREADS);
    for (size_t i = 0; i < COUNT_OF(callers); i++)
        REQUIRE(thread_start(&callers[i], "caller", run_many_jobs, &is_right[i], NULL) ==
                MUSTER_OK);
    for (int i = 0; i < 30; i++)
        thread_pool_resize(pool, unit_random(&seed, LIMIT_LINK_THREADS + 1));
    for (size_t i = 0; i < COUNT_OF(callers); i++)
        pthread_join(callers[i], NULL);
    CHECK(is_right[0] && is_right[1]);
    thread_pool_free(pool);
}

static void meet_the_other_task(void *context, uint32_t index UNUSED)
{
    pthread_barrier_wait(context);
}

/* Neither task can end before both have started, so this would hang without the pool's thread. */
static void a_sleeping_thread_is_woken_to_help(void)
{
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 2);
    pool = thread_pool_new();
    thread_pool_resize(pool, 1);
    for (int pause_ms = 0; pause_ms < 5; pause_ms++) {
        poll(NULL, 0, pause_ms);
        thread_pool_run(pool, meet_the_other_task, &barrier, 2);
    }
    CHECK(thread_pool_used_ns(pool) > 0);
    thread_pool_free(pool);
    pthread_barrier_destroy(&barrier);
}

UNIT_MAIN(CASE(messages_arrive_whole_while_stripes_are_added),
          CASE(a_short_message_has_the_same_bytes_as_without_stripes),
          CASE(a_run_is_divided_evenly_into_full_records),
          CASE(a_receiver_waits_for_a_stripe_that_it_has_yet_to_get),
          CASE(a_stripe_that_ends_fails_the_link),
          CASE(nothing_follows_a_message_whose_stripe_has_failed),
          CASE(a_mask_that_no_sender_would_write_is_refused),
          CASE(each_task_runs_once_while_callers_compete_and_the_pool_is_resized),
          CASE(a_sleeping_thread_is_woken_to_help))
