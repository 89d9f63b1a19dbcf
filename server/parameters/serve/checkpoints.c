#include "server/parameters/serve/checkpoints.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"
#include "server/parameters/core/packing.h"
#include "server/parameters/core/shard.h"

#define MAGIC "MUSTERPS"
#define DRAFT_NAME "draft"

enum {
    FORMAT_VERSION = 2,
    NUMBER_DIGITS = 16,
    GATHERED_BYTES = 256 * KIB
};

struct preamble {
    char magic[sizeof MAGIC - 1];
    uint64_t version;
    uint64_t lineage;
};

static const char *suffix_of(bool is_whole)
{
    return is_whole ? ".whole" : ".added";
}

static bool is_of_kind(const char *name, bool is_whole)
{
    return strspn(name, "0123456789") == NUMBER_DIGITS &&
           strcmp(name + NUMBER_DIGITS, suffix_of(is_whole)) == 0;
}

static uint64_t number_of(const struct dirent *entry)
{
    return strtoull(entry->d_name, NULL, 10);
}

static int is_ours(const struct dirent *entry)
{
    return is_of_kind(entry->d_name, true) || is_of_kind(entry->d_name, false);
}

static void entries_free(struct dirent **entries, int count)
{
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
}

static EVP_MD_CTX *digest_new(void)
{
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    if (digest != NULL && EVP_DigestInit_ex(digest, EVP_sha256(), NULL) == 1)
        return digest;
    EVP_MD_CTX_free(digest);
    return NULL;
}

static void write_now(struct checkpoint_writer *writer, const void *bytes, size_t size)
{
    if (writer->error.status == MUSTER_OK)
        file_write_at(writer->fd, bytes, size, writer->size, &writer->error);
    writer->size += size;
}

static void flush(struct checkpoint_writer *writer)
{
    write_now(writer, buffer_data(&writer->unwritten), buffer_size(&writer->unwritten));
    buffer_consume(&writer->unwritten, buffer_size(&writer->unwritten));
}

/* Buffers small pieces, since a few rows would otherwise take two system calls for each shard. */
static void write_out(struct checkpoint_writer *writer, const void *bytes, size_t size)
{
    if (buffer_size(&writer->unwritten) + size > GATHERED_BYTES)
        flush(writer);
    if (size > GATHERED_BYTES)
        write_now(writer, bytes, size);
    else if (writer->error.status == MUSTER_OK && !buffer_append(&writer->unwritten, bytes, size))
        error_no_memory(&writer->error);
}

static void digest_and_write(struct checkpoint_writer *writer, const void *bytes, size_t size)
{
    if (writer->error.status == MUSTER_OK)
        EVP_DigestUpdate(writer->digest, bytes, size);
    write_out(writer, bytes, size);
}

void checkpoint_writer_begin(struct checkpoint_writer *writer, struct checkpoints *checkpoints,
                             uint64_t lineage)
{
    const char *directory = checkpoints->directory.text;
    *writer =
        (struct checkpoint_writer){.checkpoints = checkpoints, .fd = -1, .digest = digest_new()};
    if (writer->digest == NULL)
        error_no_memory(&writer->error);
    else if ((checkpoints->has_directory ||
              file_make_directories(directory, 0700, &writer->error) == MUSTER_OK) &&
             (writer->fd = open(path_join(directory, DRAFT_NAME).text,
                                O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)) < 0)
        error_system(&writer->error, MUSTER_FAILED_PRECONDITION, errno, "create a file");
    digest_and_write(writer, &(struct preamble){MAGIC, FORMAT_VERSION, lineage},
                     sizeof(struct preamble));
}

void checkpoint_writer_add(struct checkpoint_writer *writer, struct buffer *packed, bool is_packed)
{
    const uint64_t size = buffer_size(packed);
    if (!is_packed && writer->error.status == MUSTER_OK)
        error_no_memory(&writer->error);
    digest_and_write(writer, &size, sizeof size);
    digest_and_write(writer, buffer_data(packed), size);
    buffer_consume(packed, size);
}

/* Removes old and damaged files. The previous whole checkpoint and its additions stay, in case the
 * new one is damaged later. */
static void sweep(const struct checkpoints *checkpoints)
{
    struct dirent **entries = NULL;
    const int count = scandir(checkpoints->directory.text, &entries, is_ours, NULL);
    for (int i = 0; i < count; i++) {
        const uint64_t number = number_of(entries[i]);
        const bool is_damaged = is_of_kind(entries[i]->d_name, true) &&
                                number > checkpoints->last_whole &&
                                number < checkpoints->last_number;
        if (number < checkpoints->last_whole || is_damaged)
            unlink(path_join(checkpoints->directory.text, entries[i]->d_name).text);
    }
    entries_free(entries, count);
}

muster_status checkpoint_writer_commit(struct checkpoint_writer *writer, bool is_whole,
                                       muster_error *error)
{
    struct checkpoints *checkpoints = writer->checkpoints;
    const struct path from = path_join(checkpoints->directory.text, DRAFT_NAME);
    char name[32] = "";
    text_append(name, sizeof name, "%0*" PRIu64 "%s", NUMBER_DIGITS, ++checkpoints->last_number,
                suffix_of(is_whole));

    uint8_t digest[SHA256_DIGEST_LENGTH];
    digest_and_write(writer, &(uint64_t){0}, sizeof(uint64_t));
    if (writer->error.status == MUSTER_OK) {
        EVP_DigestFinal_ex(writer->digest, digest, NULL);
        write_out(writer, digest, sizeof digest);
    }
    flush(writer);
    buffer_fini(&writer->unwritten);
    const struct path to = path_join(checkpoints->directory.text, name);
    if (writer->error.status == MUSTER_OK &&
        file_commit(writer->fd, from.text, to.text, &writer->error) != MUSTER_OK)
        unlink(to.text);
    EVP_MD_CTX_free(writer->digest);
    if (writer->fd >= 0)
        close(writer->fd);

    checkpoints->has_directory = writer->error.status == MUSTER_OK;
    if (writer->error.status != MUSTER_OK) {
        unlink(from.text);
        /* Whatever the system's error was, trying again at once would not help. */
        writer->error.status = MUSTER_RESOURCE_EXHAUSTED;
        error_prepend(&writer->error, "checkpoint in %.200s", checkpoints->directory.text);
        return error_copy(error, &writer->error);
    }
    if (is_whole) {
        sweep(checkpoints);
        checkpoints->last_whole = checkpoints->last_number;
    }
    return MUSTER_OK;
}

struct checkpoint_reader {
    bool is_addition;
    int fd;
    uint64_t offset;
    uint64_t left;
    EVP_MD_CTX *digest;
    struct buffer bytes; /* The bytes that were read last. */
};

static muster_status read_next(struct checkpoint_reader *reader, uint64_t size, muster_error *error)
{
    if (size > reader->left)
        return error_set(error, MUSTER_DATA_LOSS, "it ends too early");
    uint8_t *room = buffer_reserve(&reader->bytes, size);
    if (room == NULL)
        return error_no_memory(error);
    if (file_read_at(reader->fd, room, size, reader->offset, error) != MUSTER_OK)
        return MUSTER_DATA_LOSS;
    if (size < reader->left)
        EVP_DigestUpdate(reader->digest, room, size);
    reader->offset += size;
    reader->left -= size;
    return MUSTER_OK;
}

static muster_status read_preamble(struct checkpoint_reader *reader, uint64_t *lineage,
                                   muster_error *error)
{
    const muster_status status = read_next(reader, sizeof(struct preamble), error);
    if (status != MUSTER_OK)
        return status;
    const struct preamble *preamble = (const void *)reader->bytes.memory;
    *lineage = preamble->lineage;
    if (memcmp(preamble->magic, MAGIC, sizeof preamble->magic) != 0 || preamble->version == 0)
        return error_set(error, MUSTER_DATA_LOSS, "it does not begin like a checkpoint");
    if (preamble->version > FORMAT_VERSION)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "its format is %" PRIu64 ", and release %s reads up to %d",
                         preamble->version, MUSTER_VERSION_TEXT, FORMAT_VERSION);
    return MUSTER_OK;
}

static muster_status read_contents(struct checkpoint_reader *reader, struct memory_budget *budget,
                                   struct shard_set *shard_set, muster_error *error)
{
    muster_status status = read_preamble(reader, &shard_set->lineage, error);
    while (status == MUSTER_OK &&
           (status = read_next(reader, sizeof(uint64_t), error)) == MUSTER_OK) {
        const uint64_t size = *(const uint64_t *)reader->bytes.memory;
        if (size == 0)
            break;
        struct shard *shard;
        status = read_next(reader, size, error);
        if (status == MUSTER_OK)
            status = shard_unpack(reader->bytes.memory, size, reader->is_addition, budget, &shard,
                                  error);
        if (status == MUSTER_OK) {
            shard_free(shard_set->shards[shard->index]);
            shard_set->shards[shard->index] = shard;
        }
    }
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (status == MUSTER_OK)
        status = read_next(reader, sizeof digest, error);
    if (status != MUSTER_OK)
        return status;
    EVP_DigestFinal_ex(reader->digest, digest, NULL);
    return memcmp(digest, reader->bytes.memory, sizeof digest) == 0
               ? MUSTER_OK
               : error_set(error, MUSTER_DATA_LOSS, "its checksum is wrong");
}

/* Reads one file into an empty shard set, which stays empty after a failure. */
static muster_status read_file(const struct checkpoints *checkpoints, const char *name,
                               struct memory_budget *budget, struct shard_set *shard_set,
                               muster_error *error)
{
    const struct path path = path_join(checkpoints->directory.text, name);
    struct checkpoint_reader reader = {.is_addition = is_of_kind(name, false),
                                       .digest = digest_new()};
    struct stat about;
    muster_status status;
    reader.fd = open(path.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (reader.fd < 0 || fstat(reader.fd, &about) != 0) {
        status = error_system(error, MUSTER_FAILED_PRECONDITION, errno, "open it");
    } else {
        reader.left = (uint64_t)about.st_size;
        status = reader.digest != NULL ? read_contents(&reader, budget, shard_set, error)
                                       : error_no_memory(error);
    }
    if (reader.fd >= 0)
        close(reader.fd);
    EVP_MD_CTX_free(reader.digest);
    buffer_fini(&reader.bytes);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    shard_set_fini(shard_set);
    return error_wrap(error, status, "read the checkpoint %.300s", path.text);
}

struct recovery {
    struct checkpoints *checkpoints;
    struct memory_budget *budget;
    struct log *log;
    struct shard_set *shard_set;
    bool has_damaged_whole;
};

/* Reads one file into the recovery's shard set. A damaged file is only logged: the result is
 * MUSTER_OK, and the set stays as it was. */
static muster_status take_file(struct recovery *recovery, const struct dirent *entry,
                               muster_error *error)
{
    const bool is_whole = is_of_kind(entry->d_name, true);
    struct shard_set added = {0};
    muster_error problem;
    muster_status status = read_file(recovery->checkpoints, entry->d_name, recovery->budget,
                                     is_whole ? recovery->shard_set : &added, &problem);
    if (status == MUSTER_OK && is_whole)
        recovery->checkpoints->last_whole = number_of(entry);
    else if (status == MUSTER_OK && !shard_set_merge(recovery->shard_set, &added))
        status = error_no_memory(&problem);
    shard_set_fini(&added);
    if (status != MUSTER_DATA_LOSS)
        return status == MUSTER_OK ? MUSTER_OK : error_copy(error, &problem);
    recovery->checkpoints->has_damage = true;
    recovery->has_damaged_whole |= is_whole;
    log_write(recovery->log, LOG_LEVEL_WARNING, "%s", problem.message);
    return MUSTER_OK;
}

muster_status checkpoints_open(struct checkpoints *checkpoints, const char *state,
                               struct memory_budget *budget, struct log *log,
                               struct shard_set *shard_set, muster_error *error)
{
    *checkpoints = (struct checkpoints){.directory = path_join(state, "parameters")};
    const char *directory = checkpoints->directory.text;
    unlink(path_join(directory, DRAFT_NAME).text);
    struct dirent **entries = NULL;
    const int count = scandir(directory, &entries, is_ours, alphasort);
    if (count < 0 && errno != ENOENT)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "list %.300s", directory);
    if (count > 0)
        checkpoints->last_number = number_of(entries[count - 1]);

    struct recovery recovery = {
        .checkpoints = checkpoints, .budget = budget, .log = log, .shard_set = shard_set};
    /* The last process may have died between naming a file and syncing that name. */
    muster_status status =
        count > 0 ? file_sync_name(path_join(directory, DRAFT_NAME).text, error) : MUSTER_OK;
    for (int i = count - 1; i >= 0 && status == MUSTER_OK && checkpoints->last_whole == 0; i--) {
        if (is_of_kind(entries[i]->d_name, true))
            status = take_file(&recovery, entries[i], error);
    }
    for (int i = 0; i < count && status == MUSTER_OK; i++) {
        if (is_of_kind(entries[i]->d_name, false) &&
            number_of(entries[i]) > checkpoints->last_whole)
            status = take_file(&recovery, entries[i], error);
    }
    entries_free(entries, count);
    /* Additions without a whole checkpoint would give the model as it was before any training. */
    if (status == MUSTER_OK && ((checkpoints->has_damage && shard_set->lineage == 0) ||
                                (recovery.has_damaged_whole && checkpoints->last_whole == 0)))
        return error_set(
            error, MUSTER_DATA_LOSS,
            "every whole checkpoint in %.300s is damaged; to start without these shards, "
            "move that directory away",
            directory);
    return status;
}
