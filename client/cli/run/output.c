#include "client/cli/run/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/file.h"
#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/base/thread.h"

enum {
    READ_BYTES = 64 * KIB,
    LAST_READS = 32,
    QUIET_MS = 100 /* Longer than the gap between the writes that make up one printed line. */
};

/* The file behind our standard output or standard error, or behind both. */
struct destination {
    bool is_interactive;
    /* On an interactive destination, the source whose unfinished line the cursor is in, or NULL. */
    struct source *unfinished;
};

struct source {
    int to;
    int local_rank; /* -1 for the launcher's own lines. */
    struct destination *destination;
    int64_t read_ms;
    bool was_interrupted; /* Another source has ended this one's unfinished line. */
    bool is_redrawing; /* The current line follows a carriage return, as a progress bar's does. */
    char tag[16];
    struct buffer partial;
    int write_errno;
    bool is_mid_line; /* The last bytes that were written out did not end a line. */
};

struct output_copier {
    bool tags_lines;
    bool has_one_rank;
    int own; /* Where output_copier_print writes. */
    int stop;
    int stopped;
    pthread_t thread;
    bool is_running;
    struct destination destinations[2];
    /* Points into `destinations`: at the first if both streams are one file. */
    struct destination *for_errors;
    size_t count;
    struct source *sources;
    struct pollfd *polled; /* One for each source, then `stop`. */
};

static void add_source(struct output_copier *copier, int fd, int to, int local_rank)
{
    struct source *source = &copier->sources[copier->count];
    source->to = to;
    source->local_rank = local_rank;
    source->destination = to == STDERR_FILENO ? copier->for_errors : &copier->destinations[0];
    if (copier->tags_lines && local_rank >= 0)
        text_append(source->tag, sizeof source->tag, "[%d] ", local_rank);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    copier->polled[copier->count++] = (struct pollfd){fd, POLLIN, 0};
}

/* Whether a person is probably watching `fd`. If our input is a terminal, then a pipe probably
 * leads back to that terminal, as `| tee log` does. */
static bool is_interactive(int fd, const struct stat *about)
{
    return isatty(fd) || (isatty(STDIN_FILENO) && !S_ISREG(about->st_mode));
}

static void find_destinations(struct output_copier *copier)
{
    struct stat output = {0};
    struct stat errors = {0};
    fstat(STDOUT_FILENO, &output);
    fstat(STDERR_FILENO, &errors);
    copier->destinations[0].is_interactive = is_interactive(STDOUT_FILENO, &output);
    copier->destinations[1].is_interactive = is_interactive(STDERR_FILENO, &errors);
    const bool is_one_file = output.st_dev == errors.st_dev && output.st_ino == errors.st_ino;
    copier->for_errors = &copier->destinations[is_one_file ? 0 : 1];
}

static void release(struct output_copier *copier)
{
    descriptor_close(copier->stop);
    descriptor_close(copier->stopped);
    free(copier->sources);
    free(copier->polled);
    free(copier);
}

struct output_copier *output_copier_new(int rank_count, bool tags_lines)
{
    const size_t capacity = 2 * (size_t)rank_count + 2;
    struct output_copier *copier = malloc(sizeof *copier);
    if (copier == NULL)
        return NULL;
    *copier = (struct output_copier){
        .tags_lines = tags_lines,
        .has_one_rank = rank_count == 1,
        .stop = descriptor_wakeup_new(),
        .stopped = descriptor_wakeup_new(),
        .sources = calloc(capacity, sizeof(struct source)),
        .polled = calloc(capacity, sizeof(struct pollfd)),
    };
    int own[2];
    if (copier->stop < 0 || copier->stopped < 0 || copier->sources == NULL ||
        copier->polled == NULL || pipe2(own, O_CLOEXEC | O_NONBLOCK) != 0) {
        release(copier);
        return NULL;
    }
    copier->own = own[1];
    find_destinations(copier);
    add_source(copier, own[0], STDERR_FILENO, -1);
    return copier;
}

static bool open_terminal(int like, int ends[2])
{
    char name[64];
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[0] < 0)
        return false;
    ends[1] = unlockpt(ends[0]) == 0 && ptsname_r(ends[0], name, sizeof name) == 0
                  ? open(name, O_RDWR | O_NOCTTY | O_CLOEXEC)
                  : -1;
    struct termios modes;
    if (ends[1] < 0 || tcgetattr(ends[1], &modes) != 0) {
        close(ends[0]);
        return false;
    }
    cfmakeraw(&modes);
    tcsetattr(ends[1], TCSANOW, &modes);
    struct winsize size;
    if (ioctl(like, TIOCGWINSZ, &size) == 0)
        ioctl(ends[1], TIOCSWINSZ, &size);
    return true;
}

int output_copier_open(struct output_copier *copier, int local_rank, int to)
{
    /* A single rank's output cannot be mixed with another's, so it writes directly, which also
     * suits prompts. */
    if (copier->has_one_rank && !copier->tags_lines)
        return fcntl(to, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int ends[2];
    if (!(isatty(to) && open_terminal(to, ends)) && pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    add_source(copier, ends[0], to, local_rank);
    return ends[1];
}

/* Returns the size of the first line. A carriage return ends a line too, as progress bars expect,
 * unless a newline may yet follow it. */
static size_t line_size(const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] == '\n' || (bytes[i] == '\r' && i + 1 < size && bytes[i + 1] != '\n'))
            return i + 1;
    }
    return 0;
}

/* Ends the line that another source has left unfinished. A rank's two streams share a line, as they
 * would on a terminal, and progress bars overwrite each other instead of scrolling. */
static void take_cursor(struct source *source, struct buffer *out)
{
    struct source *other = source->destination->unfinished;
    if (other == NULL || other == source)
        return;
    const bool is_bar = source->is_redrawing || buffer_data(&source->partial)[0] == '\r';
    if (other->local_rank != source->local_rank)
        buffer_append(out, other->is_redrawing && is_bar ? "\r" : "\n", 1);
    other->is_mid_line = false;
    other->was_interrupted = other->local_rank != source->local_rank;
}

/* Moves the first `size` bytes that are held to `out`. */
static void take_piece(struct source *source, size_t size, bool ends_line, struct buffer *out)
{
    struct buffer *partial = &source->partial;
    const bool is_spare_newline = source->was_interrupted && buffer_data(partial)[0] == '\n';
    source->was_interrupted = false;
    if (is_spare_newline) {
        buffer_consume(partial, size);
        return;
    }
    take_cursor(source, out);
    if (!source->is_mid_line)
        buffer_append(out, source->tag, strlen(source->tag));
    buffer_append(out, buffer_data(partial), size);
    const uint8_t last = buffer_data(partial)[size - 1];
    if (ends_line || last == '\r')
        source->is_redrawing = last == '\r';
    buffer_consume(partial, size);
    source->is_mid_line = !ends_line;
    if (source->destination->is_interactive)
        source->destination->unfinished = ends_line ? NULL : source;
}

enum copy_extent {
    COPY_LINES,
    COPY_UNFINISHED_LINE,
    COPY_TO_END, /* The source is closed, so its last line gets a newline. */
};

/* Returns false if nobody reads our output any more. */
static bool copy_lines(struct source *source, enum copy_extent extent)
{
    struct buffer *partial = &source->partial;
    struct destination *destination = source->destination;
    struct buffer out = {0};
    while (buffer_size(partial) > 0) {
        const size_t line = line_size(buffer_data(partial), buffer_size(partial));
        if (line == 0 && extent == COPY_LINES && destination->unfinished != source &&
            buffer_size(partial) <= LIMIT_LINE_BYTES)
            break;
        take_piece(source, line > 0 ? line : buffer_size(partial), line > 0, &out);
    }
    if (extent == COPY_TO_END && source->is_mid_line) {
        buffer_append(&out, "\n", 1);
        destination->unfinished = NULL;
    }
    const int failure = file_write_all(source->to, buffer_data(&out), buffer_size(&out));
    buffer_fini(&out);
    if (failure != 0 && failure != EPIPE)
        source->write_errno = failure;
    return failure != EPIPE;
}

static void close_source(struct output_copier *copier, size_t index)
{
    copy_lines(&copier->sources[index], COPY_TO_END);
    buffer_fini(&copier->sources[index].partial);
    close(copier->polled[index].fd);
    copier->polled[index].fd = -1;
}

/* Returns false if there was nothing to read. If our own reader has gone, closing the source gives
 * the rank its own SIGPIPE. */
static bool read_source(struct output_copier *copier, size_t index)
{
    struct source *source = &copier->sources[index];
    uint8_t *room = buffer_reserve(&source->partial, READ_BYTES);
    const ssize_t got = room != NULL ? read(copier->polled[index].fd, room, READ_BYTES) : 0;
    if (got < 0 && errno == EAGAIN)
        return false;
    source->read_ms = clock_now_ms();
    if (got > 0)
        buffer_commit(&source->partial, (size_t)got);
    if (got > 0 && copy_lines(source, COPY_LINES))
        return true;
    close_source(copier, index);
    return false;
}

/* Shows the unfinished lines of the ranks that have gone quiet. Returns the time until the next one
 * is due, or -1. */
static int show_prompts(struct output_copier *copier)
{
    int64_t wait_ms = -1;
    for (size_t i = 0; i < copier->count; i++) {
        struct source *source = &copier->sources[i];
        if (!source->destination->is_interactive || buffer_size(&source->partial) == 0)
            continue;
        const int64_t left_ms = source->read_ms + QUIET_MS - clock_now_ms();
        if (left_ms > 0)
            wait_ms = wait_ms < 0 ? left_ms : MIN(wait_ms, left_ms);
        else if (poll(&copier->polled[i], 1, 0) > 0)
            wait_ms = 0; /* The rank was not quiet: we were slow to read. */
        else if (!copy_lines(source, COPY_UNFINISHED_LINE))
            close_source(copier, i);
    }
    return (int)wait_ms;
}

static void *copy_all(void *context)
{
    struct output_copier *copier = context;
    struct pollfd *stop = &copier->polled[copier->count];
    *stop = (struct pollfd){copier->stop, POLLIN, 0};
    while (stop->revents == 0) {
        poll(copier->polled, copier->count + 1, show_prompts(copier));
        for (size_t i = 0; i < copier->count; i++) {
            if (copier->polled[i].fd >= 0 && copier->polled[i].revents != 0)
                read_source(copier, i);
        }
    }
    /* Drain the sources backwards, so that the launcher's own lines come last. */
    for (size_t i = copier->count; i-- > 0;) {
        for (int reads = 0;
             copier->polled[i].fd >= 0 && reads < LAST_READS && read_source(copier, i);)
            reads++;
        if (copier->polled[i].fd >= 0)
            close_source(copier, i);
    }
    descriptor_wakeup_signal(copier->stopped);
    return NULL;
}

muster_status output_copier_start(struct output_copier *copier, muster_error *error)
{
    const muster_status status =
        thread_start(&copier->thread, "muster-output", copy_all, copier, error);
    copier->is_running = status == MUSTER_OK;
    return status;
}

void output_copier_print(struct output_copier *copier, const char *format, ...)
{
    char draft[1024];
    char line[sizeof draft + 16] = "muster run: ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(draft, sizeof draft, format, arguments);
    va_end(arguments);
    text_escape(line + strlen(line), sizeof draft, draft);
    text_append(line, sizeof line, "\n");
    /* If the pipe is full, the line is dropped. */
    if (write(copier->own, line, strlen(line)) < 0)
        return;
}

int output_copier_stop(struct output_copier *copier)
{
    descriptor_wakeup_signal(copier->stop);
    if (!copier->is_running)
        copy_all(copier);
    return copier->stopped;
}

void output_copier_detach(struct output_copier *copier)
{
    if (copier != NULL && copier->is_running)
        pthread_detach(copier->thread);
}

muster_status output_copier_free(struct output_copier *copier, muster_error *error)
{
    if (copier == NULL)
        return MUSTER_OK;
    if (copier->is_running)
        pthread_join(copier->thread, NULL);
    int failure = 0;
    for (size_t i = 0; failure == 0 && i < copier->count; i++)
        failure = copier->sources[i].write_errno;
    close(copier->own);
    release(copier);
    return failure == 0 ? MUSTER_OK
                        : error_system(error, MUSTER_DATA_LOSS, failure, "write the ranks' output");
}
