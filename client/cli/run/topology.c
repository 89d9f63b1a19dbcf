#include "client/cli/run/topology.h"

#include <ctype.h>
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "client/process/cores.h"
#include "common/base/file.h"
#include "common/base/parse.h"
#include "common/base/text.h"

/* Reads a list such as "0-3,8-11". The set is empty if the file is missing. */
static cpu_set_t read_cpu_list(const char *directory, const char *name)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    struct buffer contents = {0};
    if (file_read(path_join(directory, name).text, 64 * KIB, &contents, NULL) == MUSTER_OK) {
        for (char *rest = (char *)contents.memory; isdigit((unsigned char)*rest);) {
            const size_t first = strtoul(rest, &rest, 10);
            const size_t last = *rest == '-' ? strtoul(rest + 1, &rest, 10) : first;
            for (size_t cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
                CPU_SET(cpu, &set);
            rest += *rest == ',';
        }
    }
    buffer_fini(&contents);
    return set;
}

static int read_core(const char *root, int cpu)
{
    char name[96] = "";
    text_append(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                cpu);
    const cpu_set_t siblings = read_cpu_list(root, name);
    for (int sibling = 0; sibling < cpu; sibling++) {
        if (CPU_ISSET((size_t)sibling, &siblings))
            return sibling;
    }
    return cpu;
}

static void read_nodes(const char *root, struct topology *topology)
{
    const struct path directory = path_join(root, "sys/devices/system/node");
    DIR *listing = opendir(directory.text);
    if (listing == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        int64_t node;
        if (strncmp(entry->d_name, "node", strlen("node")) != 0 ||
            parse_integer(entry->d_name + strlen("node"), 0, INT32_MAX, &node, NULL) != MUSTER_OK)
            continue;
        const cpu_set_t cpus =
            read_cpu_list(path_join(directory.text, entry->d_name).text, "cpulist");
        topology->host_node_count += CPU_COUNT(&cpus) > 0;
        for (int i = 0; i < topology->cpu_count; i++) {
            if (CPU_ISSET((size_t)topology->cpus[i].number, &cpus))
                topology->cpus[i].node = (int)node;
        }
    }
    closedir(listing);
}

static int compare_cpus(const void *left, const void *right)
{
    const struct topology_cpu *a = left;
    const struct topology_cpu *b = right;
    if (a->node != b->node)
        return a->node - b->node;
    return a->core != b->core ? a->core - b->core : a->number - b->number;
}

void topology_read(const char *root, const cpu_set_t *allowed, struct topology *topology)
{
    *topology = (struct topology){.quota_cores = cores_quota(root)};
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET((size_t)cpu, allowed))
            topology->cpus[topology->cpu_count++] =
                (struct topology_cpu){.number = cpu, .core = read_core(root, cpu)};
    }
    read_nodes(root, topology);
    qsort(topology->cpus, (size_t)topology->cpu_count, sizeof topology->cpus[0], compare_cpus);
    gpus_read(root, &topology->gpus);
}
