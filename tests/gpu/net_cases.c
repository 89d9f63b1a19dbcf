/* Cases for the NCCL plug-in, between real processes and without a GPU.
 *
 * Usage: net_cases DIRECTORY CASE [joins | attaches]. RANK and WORLD_SIZE give its place. With
 * `joins`, the program joins the job itself, and with `attaches` it also attaches the world.
 * Otherwise it knows nothing of Muster. It prints "done" at the end. The same code is a library,
 * for a test in Python. */
#include <muster/muster.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/limits.h"
#include "common/base/macros.h"
#include "tests/gpu/net_driver.h"

enum {
    SPARE_BYTES = 64,
    UNTOUCHED = 0xEE,
    MOST_CONNECTIONS = 16,
    MESSAGES = 70
};

static struct net_driver driver;

static void say(const char *line)
{
    printf("%s\n", line);
    fflush(stdout);
}

/* The text lets a test look for the data on the wire. */
static uint8_t *make_message(size_t size, int from, int label, int index)
{
    char text[64];
    const size_t period =
        (size_t)snprintf(text, sizeof text, "gradient %d from %d on %d;", index, from, label);
    uint8_t *data = malloc(size + 1);
    NET_EXPECT(data != NULL);
    memcpy(data, text, MIN(period, size));
    for (size_t done = period; done < size; done *= 2)
        memcpy(data + done, data, MIN(done, size - done));
    return data;
}

static uint8_t *make_room(size_t size)
{
    uint8_t *data = malloc(size + SPARE_BYTES);
    NET_EXPECT(data != NULL);
    return memset(data, UNTOUCHED, size + SPARE_BYTES);
}

static void check_and_free(uint8_t *room, size_t size, int from, int label, int index)
{
    uint8_t *expected = make_message(size, from, label, index);
    NET_EXPECT(memcmp(room, expected, size) == 0);
    for (size_t i = 0; i < SPARE_BYTES; i++)
        NET_EXPECT(room[size + i] == UNTOUCHED);
    free(expected);
    free(room);
}

/* The sizes lie on both sides of a slot, a record, a striped message and a frame. */
static size_t size_of(int label, int index)
{
    static const size_t sizes[] = {
        0,         1, 16, 88,        89, 4096,          16360,  16384, 70001, 256 * KIB - 1,
        256 * KIB, 0, 8,  512 * KIB, 40, 512 * KIB + 8, 1200000};
    return sizes[(size_t)(index * 7 + label) % COUNT_OF(sizes)];
}

/* One direction of a connection's messages, with as many in flight as the plug-in takes. */
struct flow {
    void *connection;
    bool is_send;
    int from;
    int label;
    int started;
    int ended;
    void *requests[MESSAGES];
    uint8_t *buffers[MESSAGES];
};

static void start_requests(struct flow *flow)
{
    while (flow->started < MIN(MESSAGES, flow->ended + NET_REQUESTS)) {
        const int index = flow->started++;
        const size_t size = size_of(flow->label, index);
        uint8_t *data = flow->buffers[index] =
            flow->is_send ? make_message(size, flow->from, flow->label, index) : make_room(size);
        flow->requests[index] =
            flow->is_send ? net_driver_send(&driver, flow->connection, data, size)
                          : net_driver_receive(&driver, flow->connection, data, size + SPARE_BYTES);
        NET_EXPECT(flow->requests[index] != NULL);
    }
}

/* Returns whether the flow has more to do. */
static bool advance(struct flow *flow)
{
    start_requests(flow);
    const int index = flow->ended;
    const int size = index < MESSAGES ? net_driver_test(&driver, flow->requests[index]) : -1;
    if (size < 0)
        return index < MESSAGES;
    NET_EXPECT((size_t)size == size_of(flow->label, index));
    if (flow->is_send)
        free(flow->buffers[index]);
    else
        check_and_free(flow->buffers[index], (size_t)size, flow->from, flow->label, index);
    flow->ended++;
    return true;
}

/* The list ends with a flow that has no connection. */
static void *run_flows(void *flows)
{
    for (bool is_busy = true; is_busy; sched_yield()) {
        is_busy = false;
        for (struct flow *flow = flows; flow->connection != NULL; flow++)
            is_busy |= advance(flow);
    }
    return NULL;
}

static void make_flows(struct flow flows[2], struct net_ends ends, int distance, int label)
{
    const int behind = (driver.rank + driver.size - distance) % driver.size;
    flows[0] = (struct flow){ends.sender, true, driver.rank, label};
    flows[1] = (struct flow){ends.receiver, false, behind, label};
}

static void run_one_connection(struct net_ends ends, int label)
{
    struct flow flows[3] = {0};
    make_flows(flows, ends, 1 % driver.size, label);
    run_flows(flows);
}

/* Two connections to every rank, this one too. As in NCCL, one thread connects and another moves
 * the data. Then the plug-in is unloaded, and it all happens again. */
static void exchange(void)
{
    static struct flow flows[2 * MOST_CONNECTIONS + 1];
    const int count = 2 * driver.size;
    NET_EXPECT(count <= MOST_CONNECTIONS);
    for (int first_label = 0; first_label < 2 * count; first_label += count) {
        struct net_ends ends[MOST_CONNECTIONS];
        for (int i = 0; i < count; i++) {
            ends[i] = net_driver_pair_up(&driver, i % driver.size, first_label + i);
            make_flows(&flows[2 * (size_t)i], ends[i], i % driver.size, first_label + i);
        }
        pthread_t proxy;
        NET_EXPECT(pthread_create(&proxy, NULL, run_flows, flows) == 0);
        pthread_join(proxy, NULL);
        for (int i = 0; i < count; i++)
            net_driver_close(&driver, ends[i]);
        net_driver_unload(&driver);
        net_driver_load(&driver);
    }
}

static void ring(void)
{
    const struct net_ends ends = net_driver_pair_up(&driver, 1, 0);
    run_one_connection(ends, 0);
    net_driver_close(&driver, ends);
}

/* A connection whose sends have no receives holds up no other, and takes only so many. */
static void stalled(void)
{
    const struct net_ends ends[] = {net_driver_pair_up(&driver, 1, 0),
                                    net_driver_pair_up(&driver, 1, 1)};
    struct flow flows[3] = {0};
    make_flows(flows, ends[0], 1, 0);
    start_requests(&flows[0]);
    NET_EXPECT(net_driver_send(&driver, ends[0].sender, NULL, 0) == NULL);
    run_one_connection(ends[1], 1);
    run_flows(flows);
    net_driver_close(&driver, ends[0]);
    net_driver_close(&driver, ends[1]);
}

/* Ends connections in the middle of long messages as NCCL's abort does: it deregisters the buffers,
 * frees them, and only later closes. Another connection goes on. */
static void abandon(void)
{
    const struct net_ends lasting = net_driver_pair_up(&driver, 1, 0);
    for (int label = 1; label <= 8; label++) {
        const struct net_ends ends = net_driver_pair_up(&driver, 1, label);
        uint8_t *out = make_message(8 * (size_t)MIB, driver.rank, label, 0);
        uint8_t *in = make_room(8 * (size_t)MIB);
        void *memories[2];
        net_demand(driver.net->register_memory(ends.sender, out, 8 * (size_t)MIB, NET_HOST_MEMORY,
                                               &memories[0]));
        net_demand(driver.net->register_memory(ends.receiver, in, 8 * (size_t)MIB, NET_HOST_MEMORY,
                                               &memories[1]));
        NET_EXPECT(net_driver_receive(&driver, ends.receiver, in, 8 * (size_t)MIB) != NULL);
        NET_EXPECT(net_driver_send(&driver, ends.sender, out, 8 * (size_t)MIB) != NULL);
        usleep((useconds_t)(label * label * 150));
        net_demand(driver.net->deregister_memory(ends.sender, memories[0]));
        free(out);
        net_demand(driver.net->deregister_memory(ends.receiver, memories[1]));
        free(in);
        usleep(5000);
        net_driver_close(&driver, ends);
    }
    run_one_connection(lasting, 0);
    net_driver_close(&driver, lasting);
}

/* Rank 1 closes its sender, while rank 0 waits for a message. */
static void closed(void)
{
    char room[8];
    const struct net_ends ends = net_driver_pair_up(&driver, 1, 0);
    if (driver.rank == 1)
        net_demand(driver.net->close_sender(ends.sender));
    net_driver_wait(&driver, net_driver_receive(&driver, ends.receiver, room, sizeof room));
}

static void oversize(void)
{
    char data[100] = "";
    char room[10];
    const struct net_ends ends = net_driver_pair_up(&driver, 1, 0);
    NET_EXPECT(net_driver_send(&driver, ends.sender, data, driver.rank == 1 ? 100 : 10) != NULL);
    while (true)
        net_driver_wait(&driver, net_driver_receive(&driver, ends.receiver, room, sizeof room));
}

static void huge(void)
{
    const struct net_ends ends = net_driver_pair_up(&driver, 1, 0);
    net_driver_send(&driver, ends.sender, NULL, (size_t)LIMIT_NCCL_MESSAGE_BYTES + 1);
}

/* A rank opens one stream too many to itself, and accepts none. */
static void flood(void)
{
    char handle[NET_HANDLE_BYTES];
    void *listener;
    void *sender;
    net_driver_pair_up(&driver, 1, 0);
    for (int i = 0; i < LIMIT_LINK_STREAMS; i++) {
        net_demand(driver.net->listen(0, handle, &listener));
        net_demand(driver.net->connect(0, NULL, handle, &sender, NULL));
        net_demand(driver.net->close_listener(listener));
    }
    net_driver_wait(&driver, net_driver_send(&driver, sender, NULL, 0));
}

static void lonely(void)
{
    net_driver_accept(&driver, net_driver_listen(&driver, 0));
}

/* Connects to the handle that the test has left under the label 7. */
static void stranger(void)
{
    net_driver_connect(&driver, 0, 7);
}

static void endless(void)
{
    const struct net_ends ends = net_driver_pair_up(&driver, 1, 0);
    run_one_connection(ends, 0);
    say("running");
    while (true)
        run_one_connection(ends, 0);
}

/* Moves bytes as a ring allreduce on two channels does: slices of 1 MiB, with four in flight on
 * each. Rank 0 prints the microseconds in which 256 MiB went each way, several times. */
static void timing(void)
{
    enum {
        CHANNELS = 2,
        SLOTS = 4,
        SLICES = 256 / CHANNELS,
        REPEATS = 5
    };
    const struct net_ends ends[CHANNELS] = {net_driver_pair_up(&driver, 1, 0),
                                            net_driver_pair_up(&driver, 1, 1)};
    uint8_t *buffers = make_room((size_t)2 * CHANNELS * SLOTS * MIB);
    for (int repeat = 0; repeat <= REPEATS; repeat++) {
        void *requests[SLOTS][2 * CHANNELS];
        const int64_t start_ns = clock_now_ns();
        for (size_t slice = 0; slice < SLICES + SLOTS; slice++) {
            for (size_t i = 0; i < 2 * (size_t)CHANNELS; i++) {
                void **request = &requests[slice % SLOTS][i];
                uint8_t *data = buffers + (i * SLOTS + slice % SLOTS) * MIB;
                /* NCCL spins here, on a core of its own. This sleeps, to leave the core free. */
                while (slice >= SLOTS && net_driver_test(&driver, *request) < 0)
                    usleep(200);
                if (slice < SLICES)
                    *request = i < CHANNELS
                                   ? net_driver_receive(&driver, ends[i].receiver, data, MIB)
                                   : net_driver_send(&driver, ends[i - CHANNELS].sender, data, MIB);
            }
        }
        if (driver.rank == 0 && repeat > 0)
            printf("%f\n", (double)(clock_now_ns() - start_ns) / 1000);
    }
    net_driver_close(&driver, ends[0]);
    net_driver_close(&driver, ends[1]);
    free(buffers);
}

static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    NET_EXPECT(text != NULL);
    return (int)strtol(text, NULL, 10);
}

__attribute__((visibility("default"))) void net_cases_run(const char *directory, const char *name);

void net_cases_run(const char *directory, const char *name)
{
#define CASE(function)                                                                             \
    {                                                                                              \
#function, function                                                                        \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(exchange), CASE(ring),     CASE(stalled), CASE(abandon),
                 CASE(closed),   CASE(oversize), CASE(huge),    CASE(flood),
                 CASE(lonely),   CASE(stranger), CASE(endless), CASE(timing)};
    size_t index = 0;
    while (strcmp(cases[index].name, name) != 0)
        NET_EXPECT(++index < COUNT_OF(cases));
    driver = (struct net_driver){.directory = directory,
                                 .rank = number_in("RANK"),
                                 .size = number_in("WORLD_SIZE"),
                                 .traffic_class = NET_NO_TRAFFIC_CLASS};
    net_driver_load(&driver);
    cases[index].run();
    net_driver_unload(&driver);
    say("done");
}

static void demand(muster_status status, const muster_error *error)
{
    if (status == MUSTER_OK)
        return;
    say(error->message);
    _exit(4);
}

int main(int argc, char **argv)
{
    muster_node *node = NULL;
    muster_comm *world = NULL;
    muster_nccl_attachment *attachment = NULL;
    muster_error error;
    NET_EXPECT(argc >= 3);
    if (argc > 3)
        demand(muster_node_join(NULL, &node, &error), &error);
    if (argc > 3 && strcmp(argv[3], "attaches") == 0) {
        demand(muster_comm_world(node, NULL, &world, &error), &error);
        demand(muster_nccl_attach(world, &attachment, &error), &error);
        muster_comm_free(world);
    }
    net_cases_run(argv[1], argv[2]);
    muster_nccl_detach(attachment);
    if (node != NULL)
        demand(muster_node_finish(node, &error), &error);
    muster_node_free(node);
    return EXIT_SUCCESS;
}
