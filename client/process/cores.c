#include "client/process/cores.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/parse.h"
#include "common/base/text.h"

struct core_mask core_mask_own(void)
{
    struct core_mask mask = {0};
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) != 0)
        return mask;
    for (size_t core = 0; core < MIN(CPU_SETSIZE, 8 * sizeof mask.bytes); core++) {
        if (CPU_ISSET(core, &set)) {
            mask.bytes[core / 8] |= (uint8_t)(1 << core % 8);
            mask.size = core / 8 + 1;
        }
    }
    return mask;
}

void core_mask_add(struct core_mask *mask, const uint8_t *bytes, size_t size)
{
    size = MIN(size, sizeof mask->bytes);
    for (size_t i = 0; i < size; i++)
        mask->bytes[i] |= bytes[i];
    mask->size = MAX(mask->size, size);
}

uint32_t core_mask_count(const struct core_mask *mask)
{
    uint32_t count = 0;
    for (size_t i = 0; i < mask->size; i++)
        count += (uint32_t)__builtin_popcount(mask->bytes[i]);
    return count;
}

/* Gives the word at `index` in a file as a positive number, or 0. */
static int64_t read_number(const char *directory, const char *name, int index)
{
    struct buffer contents = {0};
    int64_t number = 0;
    if (file_read(path_join(directory, name).text, KIB, &contents, NULL) == MUSTER_OK) {
        char *rest;
        const char *word = strtok_r((char *)contents.memory, " \n", &rest);
        for (; word != NULL && index > 0; index--)
            word = strtok_r(NULL, " \n", &rest);
        if (word != NULL)
            parse_integer(word, 1, INT64_MAX, &number, NULL);
    }
    buffer_fini(&contents);
    return number;
}

static uint32_t quotient(int64_t quota_us, int64_t period_us)
{
    return quota_us > 0 && period_us > 0 ? (uint32_t)MIN(quota_us / period_us, UINT32_MAX)
                                         : UINT32_MAX;
}

uint32_t cores_quota(const char *root)
{
    struct path directory = path_join(root, "sys/fs/cgroup");
    const size_t top_length = strlen(directory.text);
    uint32_t cores = quotient(read_number(directory.text, "cpu/cpu.cfs_quota_us", 0),
                              read_number(directory.text, "cpu/cpu.cfs_period_us", 0));

    /* Under cgroup version 2, our own group and each group above it may set a quota. */
    struct buffer groups = {0};
    const bool is_read =
        file_read(path_join(root, "proc/self/cgroup").text, 64 * KIB, &groups, NULL) == MUSTER_OK;
    const char *own = is_read ? strstr((const char *)groups.memory, "0::/") : NULL;
    if (own != NULL)
        text_append(directory.text, sizeof directory.text, "%.*s", (int)strcspn(own + 3, "\n"),
                    own + 3);
    buffer_fini(&groups);
    while (strlen(directory.text) >= top_length) {
        const uint32_t allowed = quotient(read_number(directory.text, "cpu.max", 0),
                                          read_number(directory.text, "cpu.max", 1));
        cores = MIN(cores, allowed);
        *strrchr(directory.text, '/') = '\0';
    }
    return cores;
}

/* A core's line has its number, and then its ticks as user, nice, system and idle. */
int64_t cores_idle_ms(const char *root, const struct core_mask *mask)
{
    struct buffer contents = {0};
    int64_t ticks = 0;
    const bool is_read =
        file_read(path_join(root, "proc/stat").text, MIB, &contents, NULL) == MUSTER_OK;
    for (char *at = is_read ? (char *)contents.memory : ""; (at = strstr(at, "\ncpu")) != NULL;) {
        const size_t core = strtoul(at + strlen("\ncpu"), &at, 10);
        int64_t idle = 0;
        for (int field = 0; field < 4; field++)
            idle = strtoll(at, &at, 10);
        if (core / 8 < mask->size && (mask->bytes[core / 8] >> core % 8 & 1))
            ticks += idle;
    }
    buffer_fini(&contents);
    return ticks * 1000 / sysconf(_SC_CLK_TCK);
}
