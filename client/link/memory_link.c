#include "client/link/memory_link.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/descriptor.h"
#include "common/base/limits.h"

/* This layout is part of the peer protocol. */
enum {
    LINE_BYTES = 64,
    APART_BYTES = 128, /* Processors fetch cache lines in pairs. */
    SLOTS = 8,
    SPARES = 4,
    PAGES = 2 * (SLOTS + SPARES),
    PAYLOAD_BYTES = 32 * KIB,
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL,
};

static_assert((size_t)PAYLOAD_BYTES >= LINK_SHORT_BYTES, "a short send fits one slot");

/* The stamp shares its cache line with a short message, so that one miss brings both. */
struct slot {
    /* How many slots have been published, up to this one. */
    alignas(APART_BYTES) _Atomic uint32_t stamp;
    /* Where the message starts in the page; or 0 if it is in `bytes`. */
    _Atomic uint32_t start;
    _Atomic uint32_t end;
    _Atomic uint32_t page;
    uint8_t bytes[APART_BYTES - 16];
};

/* A long message's header sits at the end of the page's first cache line, so that the data after it
 * is aligned.
 *
 * Writing a line that the other core has cached costs as much as reading one that it has written.
 * So pages change hands: a reader keeps the page that it has just read, leaves a cold spare in the
 * slot, and writes its own next message into the warm one. That halves the trips between caches. */
struct page {
    alignas(APART_BYTES) uint8_t bytes[LINE_BYTES + PAYLOAD_BYTES];
};

struct ring {
    alignas(APART_BYTES) _Atomic uint32_t consumed;
    alignas(APART_BYTES) _Atomic uint32_t reader_sleeps;
    _Atomic uint32_t writer_sleeps;
    struct slot slots[SLOTS];
};

struct segment {
    struct ring rings[2];
    struct page pages[PAGES];
};

struct memory_link {
    struct link link;
    struct segment *segment;
    struct ring *out;
    struct ring *in;
    uint32_t published;
    /* The last value read of out->consumed. It is read again only when the ring looks full. */
    uint32_t known_consumed;
    uint32_t consumed;
    /* `next` and `end` bound what is left of the slot being read. They are private copies, which
     * the peer cannot change. */
    const uint8_t *next;
    const uint8_t *end;
    bool is_in_page;
    /* A circle of spare pages. They get colder going down from the index `warmest`. */
    uint32_t spares[SPARES];
    uint32_t warmest;
    bool has_peer_gone;
};

static struct memory_link *memory_link_of(struct link *link)
{
    return CONTAINER_OF(link, struct memory_link, link);
}

/* The sleeper sets its flag and then looks for work; we publish and then look at the flag. Both
 * use sequentially consistent order, so at least one sees the other. */
static void wake(const struct memory_link *self, _Atomic uint32_t *sleeps)
{
    if (atomic_load(sleeps) != 0 && atomic_exchange(sleeps, 0) != 0)
        send(self->link.fd, "", 1, MSG_NOSIGNAL);
}

static ssize_t wait_or_fail(struct memory_link *self)
{
    if (!self->has_peer_gone)
        return 0;
    error_set(&self->link.error, MUSTER_UNAVAILABLE, "the connection was closed");
    return -1;
}

static bool has_room(struct memory_link *self)
{
    if (self->published - self->known_consumed >= SLOTS)
        self->known_consumed = atomic_load(&self->out->consumed);
    return self->published - self->known_consumed < SLOTS;
}

static bool has_input(const struct memory_link *self)
{
    return atomic_load(&self->in->slots[self->consumed % SLOTS].stamp) == self->consumed + 1;
}

/* The peer writes this number. Taking it modulo PAGES keeps a wrong one inside the segment, where
 * it can corrupt only the data. */
static uint32_t page_of(const struct slot *slot)
{
    return atomic_load_explicit(&slot->page, memory_order_relaxed) % PAGES;
}

static void trade_page(struct memory_link *self, struct slot *slot)
{
    uint32_t *spare = &self->spares[self->warmest % SPARES];
    const uint32_t taken = page_of(slot);
    atomic_store_explicit(&slot->page, *spare, memory_order_relaxed);
    *spare = taken;
}

static ssize_t memory_send(struct link *link, const void *head, size_t head_size, const void *data,
                           size_t size)
{
    struct memory_link *self = memory_link_of(link);
    if (!has_room(self))
        return wait_or_fail(self);

    struct slot *slot = &self->out->slots[self->published % SLOTS];
    size = head_size >= LINE_BYTES ? 0 : MIN(size, PAYLOAD_BYTES);
    head_size = MIN(head_size, LINE_BYTES - 1);
    size_t start = 0;
    uint8_t *to = slot->bytes;
    if (head_size + size > sizeof slot->bytes) {
        start = LINE_BYTES - head_size;
        to = self->segment->pages[self->spares[self->warmest % SPARES]].bytes + start;
    }
    /* The cache line that the reader spins on is written last and all at once, so that it is taken
     * from the reader's core only once. */
    if (size > 0)
        memcpy(to + head_size, data, size);
    if (head_size > 0)
        memcpy(to, head, head_size);
    if (start != 0) {
        trade_page(self, slot);
        self->warmest--;
    }
    atomic_store_explicit(&slot->start, (uint32_t)start, memory_order_relaxed);
    atomic_store_explicit(&slot->end, (uint32_t)(start + head_size + size), memory_order_relaxed);
    atomic_store(&slot->stamp, ++self->published);
    wake(self, &self->out->reader_sleeps);
    /* If the ring now looks full, this reads the reader's count while we wait for its answer, and
     * not when the next message is due. */
    has_room(self);
    return (ssize_t)(head_size + size);
}

static int memory_flush(struct link *link UNUSED)
{
    return 1;
}

static ssize_t memory_peek(struct link *link, size_t wanted UNUSED, const uint8_t **data)
{
    struct memory_link *self = memory_link_of(link);
    const struct slot *slot = &self->in->slots[self->consumed % SLOTS];
    if (self->next == self->end) {
        if (!has_input(self))
            return wait_or_fail(self);
        const uint32_t start = atomic_load_explicit(&slot->start, memory_order_relaxed);
        const uint32_t end = atomic_load_explicit(&slot->end, memory_order_relaxed);
        if (start >= end || end > (start != 0 ? sizeof(struct page) : sizeof slot->bytes)) {
            error_set(&link->error, MUSTER_DATA_LOSS, "the shared memory is corrupt");
            return -1;
        }
        self->is_in_page = start != 0;
        const uint8_t *bytes = start != 0 ? self->segment->pages[page_of(slot)].bytes : slot->bytes;
        self->next = bytes + start;
        self->end = bytes + end;
    }
    *data = self->next;
    return self->end - self->next;
}

/* A short message is often answered by another, whose slot is still in the reader's cache. */
static void prefetch_for_writing(const struct slot *slot)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*slot));
#else
    __builtin_prefetch(slot, 1);
#endif
}

static void memory_release(struct link *link, size_t size)
{
    struct memory_link *self = memory_link_of(link);
    self->next += size;
    if (size > 0 && self->next == self->end) {
        if (self->is_in_page) {
            self->warmest++;
            trade_page(self, &self->in->slots[self->consumed % SLOTS]);
        }
        /* A writer sleeps only on a full ring, so it is enough that one release in each half of the
         * ring is sure to see its flag. The others are spared the fence. */
        if (++self->consumed % (SLOTS / 2) == 0)
            atomic_store(&self->in->consumed, self->consumed);
        else
            atomic_store_explicit(&self->in->consumed, self->consumed, memory_order_release);
        wake(self, &self->in->writer_sleeps);
        if (!self->is_in_page)
            prefetch_for_writing(&self->out->slots[self->published % SLOTS]);
    }
}

static size_t memory_arm(struct link *link, short events, struct pollfd *polled)
{
    struct memory_link *self = memory_link_of(link);
    if (events & POLLIN)
        atomic_store(&self->in->reader_sleeps, 1);
    if (events & POLLOUT)
        atomic_store(&self->out->writer_sleeps, 1);
    const bool has_work =
        ((events & POLLIN) && has_input(self)) || ((events & POLLOUT) && has_room(self));
    *polled = (struct pollfd){link->fd, POLLIN, 0};
    return has_work ? 0 : 1;
}

static void memory_disarm(struct link *link, const struct pollfd *polled, size_t count)
{
    struct memory_link *self = memory_link_of(link);
    atomic_store_explicit(&self->in->reader_sleeps, 0, memory_order_relaxed);
    atomic_store_explicit(&self->out->writer_sleeps, 0, memory_order_relaxed);
    if (count == 0 || polled->revents == 0)
        return;
    char rings[64];
    const ssize_t got = recv(link->fd, rings, sizeof rings, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        self->has_peer_gone = true;
}

static void memory_free(struct link *link)
{
    struct memory_link *self = memory_link_of(link);
    munmap(self->segment, sizeof *self->segment);
    descriptor_close(link->fd);
    free(self);
}

int memory_segment_new(void)
{
    descriptor_begin();
    const int segment =
        descriptor_end(memfd_create("muster-link", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (segment >= 0 && ftruncate(segment, sizeof(struct segment)) == 0 &&
        fcntl(segment, F_ADD_SEALS, SEALS) == 0)
        return segment;
    descriptor_close(segment);
    return -1;
}

/* Without the seals the peer could shrink the segment, and our next access would raise SIGBUS. */
static struct segment *map(int segment)
{
    struct stat about;
    const int seals = fcntl(segment, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS || fstat(segment, &about) != 0 ||
        about.st_size != sizeof(struct segment))
        return NULL;
    void *memory =
        mmap(NULL, sizeof(struct segment), PROT_READ | PROT_WRITE, MAP_SHARED, segment, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, sizeof(struct segment), MADV_DONTFORK);
    return memory;
}

struct link *memory_link_new(int segment, int socket, unsigned side)
{
    static const struct link_ops ops = {.send = memory_send,
                                        .flush = memory_flush,
                                        .peek = memory_peek,
                                        .release = memory_release,
                                        .receive = link_receive_by_peeking,
                                        .arm = memory_arm,
                                        .disarm = memory_disarm,
                                        .free = memory_free};
    struct memory_link *self = malloc(sizeof *self);
    struct segment *mapped = self != NULL ? map(segment) : NULL;
    if (mapped == NULL) {
        free(self);
        return NULL;
    }
    *self = (struct memory_link){
        .link = {.ops = &ops, .fd = socket, .keeps_short_sends_whole = true},
        .segment = mapped,
        .out = &mapped->rings[side],
        .in = &mapped->rings[1 - side],
    };
    uint32_t page = side * (SLOTS + SPARES);
    for (size_t i = 0; i < SLOTS; i++)
        atomic_store_explicit(&self->out->slots[i].page, page++, memory_order_relaxed);
    for (size_t i = 0; i < SPARES; i++)
        self->spares[i] = page++;
    return &self->link;
}
