#include "client/cli/run/binding.h"

#include "common/base/macros.h"

/* A NUMA node's allowed CPUs, which lie together in the topology's list. */
struct numa_node {
    const struct topology_cpu *cpus;
    int cpu_count;
    int core_count;
    int rank_count;
};

struct node_assignment {
    struct numa_node nodes[CPU_SETSIZE];
    int node_count;
    int core_count;
    int node_of_rank[CPU_SETSIZE]; /* An index into `nodes`. */
};

static void list_nodes(const struct topology *topology, struct node_assignment *assignment)
{
    for (int i = 0; i < topology->cpu_count; i++) {
        const struct topology_cpu *cpu = &topology->cpus[i];
        const bool starts_node = i == 0 || cpu->node != cpu[-1].node;
        if (starts_node)
            assignment->nodes[assignment->node_count++].cpus = cpu;
        struct numa_node *node = &assignment->nodes[assignment->node_count - 1];
        const bool starts_core = starts_node || cpu->core != cpu[-1].core;
        node->cpu_count++;
        node->core_count += starts_core;
        assignment->core_count += starts_core;
    }
}

/* Returns the NUMA node of the rank's GPU. With more ranks than GPUs we cannot tell which GPU a
 * rank uses, so the GPUs must all be on one node. */
static int gpu_node_of_rank(const struct gpus *gpus, int local, int count)
{
    if (count <= gpus->count)
        return gpus->nodes[local];
    for (int i = 1; i < gpus->count; i++) {
        if (gpus->nodes[i] != gpus->nodes[0])
            return NODE_UNKNOWN;
    }
    return gpus->count > 0 ? gpus->nodes[0] : NODE_UNKNOWN;
}

static bool place_by_gpus(const struct gpus *gpus, int count, struct node_assignment *assignment)
{
    for (int local = 0; local < count; local++) {
        const int wanted = gpu_node_of_rank(gpus, local, count);
        int index = 0;
        while (index < assignment->node_count && assignment->nodes[index].cpus->node != wanted)
            index++;
        if (index == assignment->node_count)
            return false;
        assignment->node_of_rank[local] = index;
        assignment->nodes[index].rank_count++;
    }
    return true;
}

/* Adds each rank to the node where it would get the largest share, and then numbers the ranks so
 * that neighbours share a node. */
static void place_evenly(int count, struct node_assignment *assignment)
{
    const bool has_enough_cores = count <= assignment->core_count;
    for (int placed = 0; placed < count; placed++) {
        struct numa_node *best = &assignment->nodes[0];
        double best_share = 0;
        for (int i = 0; i < assignment->node_count; i++) {
            struct numa_node *node = &assignment->nodes[i];
            const double size = has_enough_cores ? node->core_count : node->cpu_count;
            if (size / (node->rank_count + 1) > best_share) {
                best = node;
                best_share = size / (node->rank_count + 1);
            }
        }
        best->rank_count++;
    }
    int local = 0;
    for (int i = 0; i < assignment->node_count; i++) {
        for (int taken = 0; taken < assignment->nodes[i].rank_count; taken++)
            assignment->node_of_rank[local++] = i;
    }
}

/* Adds to `share` the CPUs of one rank. `position` is the rank's index among the ranks on this NUMA
 * node. */
static void take_part(const struct numa_node *node, int position, cpu_set_t *share)
{
    const bool splits_cores = node->rank_count > node->core_count;
    const int unit_count = splits_cores ? node->cpu_count : node->core_count;
    int unit = -1;
    for (int i = 0; i < node->cpu_count; i++) {
        unit += splits_cores || i == 0 || node->cpus[i].core != node->cpus[i - 1].core;
        if (unit * node->rank_count / unit_count == position)
            CPU_SET((size_t)node->cpus[i].number, share);
    }
}

static bool divide_nodes(const struct node_assignment *assignment, int count, cpu_set_t *shares)
{
    for (int i = 0; i < assignment->node_count; i++) {
        const struct numa_node *node = &assignment->nodes[i];
        if (node->rank_count > node->cpu_count)
            return false;
        for (int local = 0, position = 0; local < count; local++) {
            if (assignment->node_of_rank[local] == i)
                take_part(node, position++, &shares[local]);
        }
    }
    return true;
}

static void give_whole_nodes(const struct node_assignment *assignment, int count, cpu_set_t *shares)
{
    for (int i = 0; i < assignment->node_count; i++) {
        const struct numa_node *node = &assignment->nodes[i];
        cpu_set_t *share = &shares[i * count / assignment->node_count];
        for (int cpu = 0; cpu < node->cpu_count; cpu++)
            CPU_SET((size_t)node->cpus[cpu].number, share);
    }
}

bool binding_plan(const struct topology *topology, int count, cpu_set_t *shares)
{
    if (count > topology->cpu_count)
        return false;
    struct node_assignment assignment = {0};
    list_nodes(topology, &assignment);
    for (int local = 0; local < count; local++)
        CPU_ZERO(&shares[local]);

    /* On a host with one node, no core is far from any GPU. */
    const struct gpus *gpus = &topology->gpus;
    if (topology->host_node_count > 1 && (gpus->count > 0 || gpus->has_others))
        return place_by_gpus(gpus, count, &assignment) && divide_nodes(&assignment, count, shares);
    if (count < assignment.node_count) {
        give_whole_nodes(&assignment, count, shares);
        return true;
    }
    place_evenly(count, &assignment);
    return divide_nodes(&assignment, count, shares);
}

/* Counts the physical cores of which `share` has a part, or all allowed cores if it is NULL. */
static int count_cores(const struct topology *topology, const cpu_set_t *share)
{
    int count = 0;
    int last_core = -1;
    for (const struct topology_cpu *cpu = topology->cpus;
         cpu < topology->cpus + topology->cpu_count; cpu++) {
        if (cpu->core != last_core && (share == NULL || CPU_ISSET((size_t)cpu->number, share))) {
            last_core = cpu->core;
            count++;
        }
    }
    return count;
}

int binding_thread_count(const struct topology *topology, int count, const cpu_set_t *shares)
{
    const uint32_t cores = (uint32_t)count_cores(topology, NULL);
    int threads = (int)MIN(cores, topology->quota_cores) / count;
    for (int local = 0; shares != NULL && local < count; local++) {
        const int own = count_cores(topology, &shares[local]);
        threads = MIN(threads, own);
    }
    return MAX(threads, 1);
}
