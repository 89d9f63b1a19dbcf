#include "tests/support/test_link.h"

#include <stdlib.h>

#include "common/base/buffer.h"
#include "tests/support/unit.h"

struct test_link {
    struct link link;
    struct test_link *other; /* NULL once that end is gone. */
    struct buffer received;
    size_t capacity;
    uint64_t *seed;
};

static struct test_link *test_link_of(struct link *link)
{
    return CONTAINER_OF(link, struct test_link, link);
}

static size_t some_of(const struct test_link *self, size_t most)
{
    return most == 0 || unit_random(self->seed, 2) == 0
               ? most
               : 1 + unit_random(self->seed, (uint32_t)most);
}

static ssize_t hang_up(struct link *link)
{
    error_set(&link->error, MUSTER_UNAVAILABLE, "the connection was closed");
    return -1;
}

static ssize_t test_send(struct link *link, const void *head, size_t head_size, const void *data,
                         size_t size)
{
    struct test_link *self = test_link_of(link);
    if (self->other == NULL)
        return hang_up(link);
    struct buffer *to = &self->other->received;
    const size_t taken = some_of(self, MIN(head_size + size, self->capacity - buffer_size(to)));
    const size_t of_head = MIN(taken, head_size);
    REQUIRE(buffer_append(to, head, of_head) && buffer_append(to, data, taken - of_head));
    return (ssize_t)taken;
}

static int test_flush(struct link *link UNUSED)
{
    return 1;
}

static ssize_t test_peek(struct link *link, size_t wanted UNUSED, const uint8_t **data)
{
    const struct test_link *self = test_link_of(link);
    if (buffer_size(&self->received) == 0 && self->other == NULL)
        return hang_up(link);
    *data = buffer_data(&self->received);
    return (ssize_t)some_of(self, buffer_size(&self->received));
}

static void test_release(struct link *link, size_t size)
{
    buffer_consume(&test_link_of(link)->received, size);
}

static size_t test_arm(struct link *link UNUSED, short events UNUSED, struct pollfd *polled UNUSED)
{
    return 0;
}

static void test_disarm(struct link *link UNUSED, const struct pollfd *polled UNUSED,
                        size_t count UNUSED)
{
}

static void test_free(struct link *link)
{
    struct test_link *self = test_link_of(link);
    if (self->other != NULL)
        self->other->other = NULL;
    buffer_fini(&self->received);
    free(self);
}

void test_link_pair(size_t capacity, uint64_t *seed, struct link *pair[2])
{
    static const struct link_ops ops = {.send = test_send,
                                        .flush = test_flush,
                                        .peek = test_peek,
                                        .release = test_release,
                                        .receive = link_receive_by_peeking,
                                        .arm = test_arm,
                                        .disarm = test_disarm,
                                        .free = test_free};
    struct test_link *ends[2] = {malloc(sizeof *ends[0]), malloc(sizeof *ends[0])};
    REQUIRE(ends[0] != NULL && ends[1] != NULL);
    for (int i = 0; i < 2; i++) {
        *ends[i] = (struct test_link){
            .link = {.ops = &ops, .fd = -1}, .other = ends[1 - i], .capacity = capacity};
        ends[i]->seed = seed;
        pair[i] = &ends[i]->link;
    }
}

void test_link_cut(struct link *link)
{
    struct test_link *self = test_link_of(link);
    if (self->other != NULL) {
        buffer_fini(&self->other->received);
        self->other->other = NULL;
    }
    buffer_fini(&self->received);
    self->other = NULL;
}
