#include "dataset.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    UNSIGNED_BYTES = 0x800,
    SIDE = 28,
    MOST_ITEMS = 1000000
};

static gzFile open_either(const char *path)
{
    char compressed[PATH_MAX + sizeof ".gz"];
    snprintf(compressed, sizeof compressed, "%s.gz", path);
    gzFile file = gzopen(compressed, "rb");
    return file != NULL ? file : gzopen(path, "rb");
}

/* Reads the header: a magic number, then the size of each dimension, all big-endian. Returns the
 * count of items, or 0 if the header is wrong. */
static size_t read_count(gzFile file, unsigned dimensions)
{
    uint32_t words[4] = {0, 0, htonl(SIDE), htonl(SIDE)};
    if (gzfread(words, sizeof words[0], dimensions + 1, file) != dimensions + 1 ||
        ntohl(words[0]) != UNSIGNED_BYTES + dimensions || ntohl(words[1]) > MOST_ITEMS ||
        ntohl(words[2]) != SIDE || ntohl(words[3]) != SIDE)
        return 0;
    return ntohl(words[1]);
}

static uint8_t *read_items(const char *directory, const char *part, const char *kind,
                           unsigned dimensions, size_t *count)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%s-idx%u-ubyte", directory, part, kind, dimensions);
    gzFile file = open_either(path);
    if (file == NULL) {
        fprintf(stderr,
                "%s.gz: %s; install the package dataset-fashion-mnist, or give --data DIR\n", path,
                strerror(errno));
        return NULL;
    }
    const size_t item_bytes = dimensions == 1 ? 1 : PIXELS;
    *count = read_count(file, dimensions);
    uint8_t *items = *count > 0 ? malloc(*count * item_bytes) : NULL;
    /* Reading past the end makes zlib check its checksum. */
    const bool is_whole = items != NULL && gzfread(items, item_bytes, *count, file) == *count &&
                          gzgetc(file) < 0 && gzeof(file);
    if (gzclose(file) == Z_OK && is_whole)
        return items;
    fprintf(stderr, "%s: not a whole IDX file of %s\n", path, kind);
    free(items);
    return NULL;
}

bool dataset_load(struct dataset *dataset, const char *directory, const char *part)
{
    size_t label_count = 0;
    dataset->pixels = read_items(directory, part, "images", 3, &dataset->count);
    dataset->labels =
        dataset->pixels != NULL ? read_items(directory, part, "labels", 1, &label_count) : NULL;
    if (dataset->labels == NULL)
        return false;

    bool is_sound = label_count == dataset->count;
    for (size_t i = 0; i < label_count; i++)
        is_sound &= dataset->labels[i] < CLASSES;
    if (!is_sound)
        fprintf(stderr, "%s: the %s labels are not one class from 0 to 9 for each image\n",
                directory, part);
    return is_sound;
}

void dataset_fini(struct dataset *dataset)
{
    free(dataset->pixels);
    free(dataset->labels);
}
