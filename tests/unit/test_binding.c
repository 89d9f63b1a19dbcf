/* Tests reading the topology of made-up hosts, and binding ranks on them. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/run/binding.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "tests/support/unit.h"

enum {
    MOST_RANKS = 80
};

static char root[32];
static int host_cpu_count;
static struct topology topology;
static cpu_set_t shares[MOST_RANKS];

/* Writes the file that `format` names, in place of any that is there. */
PRINTF_LIKE(2) static void put(const char *contents, const char *format, ...)
{
    char name[160];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    const struct path path = path_join(root, name);
    struct path directory = path;
    *strrchr(directory.text, '/') = '\0';
    REQUIRE(file_make_directories(directory.text, 0700, NULL) == MUSTER_OK);
    FILE *file = fopen(path.text, "we");
    REQUIRE(file != NULL);
    fputs(contents, file);
    fclose(file);
}

static void remove_host(void)
{
    if (root[0] != '\0')
        file_remove_tree(root);
}

/* Both lists are separated by spaces, and hold the CPUs of each core and of each node. */
static void make_host(int cpu_count, const char *cores, const char *nodes)
{
    if (root[0] == '\0')
        atexit(remove_host);
    remove_host();
    TEXT_COPY(root, "host-XXXXXX");
    REQUIRE(mkdtemp(root) != NULL);
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("CUDA_DEVICE_ORDER");
    host_cpu_count = cpu_count;
    char list[128];
    char *rest;
    TEXT_COPY(list, cores);
    for (char *core = strtok_r(list, " ", &rest); core != NULL; core = strtok_r(NULL, " ", &rest)) {
        char *end;
        put(core, "sys/devices/system/cpu/cpu%ld/topology/thread_siblings_list",
            strtol(core, &end, 10));
        put(core, "sys/devices/system/cpu/cpu%ld/topology/thread_siblings_list",
            strtol(end + 1, NULL, 10));
    }
    TEXT_COPY(list, nodes);
    int number = 0;
    for (char *node = strtok_r(list, " ", &rest); node != NULL; node = strtok_r(NULL, " ", &rest))
        put(node, "sys/devices/system/node/node%d/cpulist", number++);
}

/* Two nodes of two cores, with all the first hyperthreads numbered before the second ones. */
static void make_two_nodes(void)
{
    make_host(8, "0,4 1,5 2,6 3,7", "0-1,4-5 2-3,6-7");
}

static void add_pci_device(int bus, const char *vendor, const char *class_code, const char *node)
{
    put(vendor, "sys/bus/pci/devices/0000:%02x:00.0/vendor", bus);
    put(class_code, "sys/bus/pci/devices/0000:%02x:00.0/class", bus);
    put(node, "sys/bus/pci/devices/0000:%02x:00.0/numa_node", bus);
}

/* Adds a GPU whose UUID starts with its bus number. */
static void add_gpu(int bus, int minor, const char *node, const char *model)
{
    char information[256] = "";
    text_append(information, sizeof information,
                "Model: \t\t %s\nIRQ:   \t\t 77\nGPU UUID: \t GPU-%02xaa-bb\nDevice Minor: \t %d\n",
                model, bus, minor);
    put(information, "proc/driver/nvidia/gpus/0000:%02x:00.0/information", bus);
    put("", "dev/nvidia%d", minor);
    add_pci_device(bus, "0x10de\n", "0x030200\n", node);
}

/* The shares as text, such as "0,4 1,5", or "unbound". Bit N of `mask` allows CPU N. */
static const char *plan_within(uint32_t mask, int count)
{
    static char text[256];
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    for (size_t cpu = 0; cpu < (size_t)host_cpu_count; cpu++) {
        if ((mask >> cpu & 1) != 0)
            CPU_SET(cpu, &allowed);
    }
    topology_read(root, &allowed, &topology);
    if (!binding_plan(&topology, count, shares))
        return "unbound";
    text[0] = '\0';
    for (int local = 0; local < count; local++) {
        const char *separator = local > 0 ? " " : "";
        for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
            if (CPU_ISSET(cpu, &shares[local])) {
                text_append(text, sizeof text, "%s%zu", separator, cpu);
                separator = ",";
            }
        }
    }
    return text;
}

static const char *plan(int count)
{
    return plan_within(UINT32_MAX, count);
}

static const char *plan_seeing(const char *devices, int count)
{
    setenv("CUDA_VISIBLE_DEVICES", devices, 1);
    return plan(count);
}

static void ranks_get_whole_cores_however_siblings_are_numbered(void)
{
    make_host(8, "0,4 1,5 2,6 3,7", "0-7");
    CHECK_TEXT(plan(2), "0,1,4,5 2,3,6,7");
    CHECK_TEXT(plan(4), "0,4 1,5 2,6 3,7");
    CHECK_TEXT(plan(8), "0 4 1 5 2 6 3 7");
    CHECK_TEXT(plan(9), "unbound");
    make_host(8, "0-1 2-3 4-5 6-7", "0-7");
    CHECK_TEXT(plan(3), "0,1,2,3 4,5 6,7");
}

static void ranks_stay_within_a_node_or_get_whole_ones(void)
{
    make_host(8, "0,4 1,5 2,6 3,7", "0,2,4,6 1,3,5,7");
    CHECK_TEXT(plan(1), "0,1,2,3,4,5,6,7");
    CHECK_TEXT(plan(2), "0,2,4,6 1,3,5,7");
    CHECK_TEXT(plan(3), "0,4 2,6 1,3,5,7");
    make_host(8, "", "0-1 2-3 4-5 6-7 \n");
    CHECK_TEXT(plan(2), "0,1,2,3 4,5,6,7");
    CHECK_NUMBER(topology.host_node_count, 4);
}

static void only_allowed_cpus_are_shared_out(void)
{
    make_two_nodes();
    CHECK_TEXT(plan_within(0x33, 2), "0,4 1,5");
    CHECK_TEXT(plan_within(0xF0, 2), "4,5 6,7");
    CHECK_TEXT(plan_within(0x0E, 3), "1 2 3");
    CHECK_TEXT(plan_within(0, 1), "unbound");
}

static void a_host_without_files_is_one_node_of_plain_cores(void)
{
    make_host(4, "", "");
    CHECK_TEXT(plan(2), "0,1 2,3");
    put("", "dev/nvidia3");
    put("", "dev/nvidiactl");
    CHECK_TEXT(plan(2), "0,1 2,3");
    CHECK_NUMBER(topology.gpus.count, 1);
}

static void each_rank_is_on_the_node_of_its_gpu(void)
{
    make_two_nodes();
    add_gpu(0x1b, 1, "1\n", "H100");
    add_gpu(0xa0, 0, "0\n", "H100");
    add_pci_device(0x03, "0x1a03\n", "0x030000\n", "0\n");
    CHECK_TEXT(plan(2), "2,3,6,7 0,1,4,5");
    CHECK_TEXT(plan(1), "2,3,6,7");
    CHECK_TEXT(plan(3), "unbound");
    CHECK_TEXT(plan_within(0x33, 2), "unbound");

    add_gpu(0xa0, 0, "1\n", "T4");
    CHECK_TEXT(plan(2), "2,6 3,7");
    CHECK_TEXT(plan(4), "2 6 3 7");
    CHECK_TEXT(plan(5), "unbound");
}

static void visible_devices_are_followed(void)
{
    make_two_nodes();
    add_gpu(0x1b, 0, "0\n", "H100");
    add_gpu(0xa0, 1, "1\n", "H100");
    CHECK_TEXT(plan_seeing("1,0", 2), "2,3,6,7 0,1,4,5");
    CHECK_TEXT(plan_seeing("GPU-a0aa-bb, GPU-1b", 2), "2,3,6,7 0,1,4,5");
    CHECK_TEXT(plan_seeing("1", 2), "2,6 3,7");
    CHECK_TEXT(plan_seeing("1,7,0", 2), "2,6 3,7");
    CHECK_TEXT(plan_seeing("", 3), "0,4 1,5 2,3,6,7");
    CHECK_TEXT(plan_seeing("-1", 3), "0,4 1,5 2,3,6,7");
    CHECK_TEXT(plan_seeing("GPU-ff,GPU-1b", 2), "unbound");
    CHECK_TEXT(plan_seeing("GPU-", 1), "unbound");
    CHECK_TEXT(plan_seeing("MIG-1baa,MIG-a0aa", 2), "unbound");
    CHECK_NUMBER(topology.gpus.count, 2);
}

static void a_hidden_gpu_has_no_number(void)
{
    make_two_nodes();
    add_gpu(0x1b, 1, "0\n", "H100");
    add_gpu(0xa0, 0, "1\n", "H100");
    unlink(path_join(root, "dev/nvidia1").text);
    CHECK_TEXT(plan(1), "2,3,6,7");
    CHECK_TEXT(plan_seeing("0", 1), "2,3,6,7");
    unlink(path_join(root, "dev/nvidia0").text);
    CHECK_TEXT(plan(2), "0,1,4,5 2,3,6,7");
}

static void ranks_whose_gpus_are_in_doubt_stay_unbound(void)
{
    make_two_nodes();
    add_gpu(0x1b, 0, "0\n", "T4");
    add_gpu(0xa0, 1, "1\n", "H100");
    CHECK_TEXT(plan(2), "unbound");
    setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
    CHECK_TEXT(plan(2), "0,1,4,5 2,3,6,7");
    put("", "proc/driver/nvidia/capabilities/gpu1/mig/gi3/access");
    CHECK_TEXT(plan(2), "unbound");

    make_two_nodes();
    add_gpu(0x1b, 0, "-1\n", "H100");
    CHECK_TEXT(plan(1), "unbound");
    make_host(4, "", "0-3");
    add_gpu(0x1b, 0, "-1\n", "H100");
    CHECK_TEXT(plan(2), "0,1 2,3");

    static const char *const others[][2] = {{"0x1002\n", "0x038000\n"},
                                            {"0x8086\n", "0x038000\n"},
                                            {"0x1da3\n", "0x120000\n"},
                                            {"0x10de\n", "0x030200\n"}};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        make_two_nodes();
        add_pci_device(0x1b, others[i][0], others[i][1], "1\n");
        CHECK_TEXT(plan(2), "unbound");
    }
}

static void threads_follow_physical_cores_and_the_quota(void)
{
    make_two_nodes();
    plan(2);
    CHECK_NUMBER(binding_thread_count(&topology, 2, shares), 2);
    CHECK_NUMBER(binding_thread_count(&topology, 1, NULL), 4);
    CHECK_NUMBER(binding_thread_count(&topology, 9, NULL), 1);
    add_gpu(0x1b, 0, "1\n", "H100");
    plan(2);
    CHECK_NUMBER(binding_thread_count(&topology, 2, shares), 1);
    put("0::/\n", "proc/self/cgroup");
    put("350000 100000\n", "sys/fs/cgroup/cpu.max");
    plan(1);
    CHECK_NUMBER(binding_thread_count(&topology, 1, NULL), 3);
}

/* Returns the number of physical cores that have an allowed CPU. */
static int invent_topology(uint64_t *seed)
{
    topology = (struct topology){.host_node_count = 1 + (int)unit_random(seed, 4),
                                 .quota_cores = UINT32_MAX};
    const int cores_per_node = 1 + (int)unit_random(seed, 8);
    const int threads = 1 + (int)unit_random(seed, 2);
    const bool is_restricted = unit_random(seed, 2) == 0;
    const int total = topology.host_node_count * cores_per_node;
    int cores = 0;
    for (int core = 0; core < total; core++) {
        const int before = topology.cpu_count;
        for (int thread = 0; thread < threads; thread++) {
            if (!is_restricted || unit_random(seed, 3) > 0)
                topology.cpus[topology.cpu_count++] = (struct topology_cpu){
                    .number = core + thread * total, .core = core, .node = core / cores_per_node};
        }
        cores += topology.cpu_count > before;
    }
    topology.gpus.count = unit_random(seed, 2) == 0 ? 0 : (int)unit_random(seed, 9);
    for (int i = 0; i < topology.gpus.count; i++)
        topology.gpus.nodes[i] = (int)unit_random(seed, (uint32_t)topology.host_node_count);
    return cores;
}

/* Returns the number of CPUs in the share that the topology allows. */
static int check_share(int local, bool has_whole_cores)
{
    const struct topology_cpu *cpus = topology.cpus;
    int size = 0;
    uint32_t nodes = 0;
    for (int i = 0; i < topology.cpu_count; i++) {
        const bool is_own = CPU_ISSET((size_t)cpus[i].number, &shares[local]);
        size += is_own;
        nodes |= (uint32_t)is_own << cpus[i].node;
        if (has_whole_cores && i > 0 && cpus[i].core == cpus[i - 1].core)
            REQUIRE(is_own == CPU_ISSET((size_t)cpus[i - 1].number, &shares[local]));
    }
    REQUIRE(size > 0 && size == CPU_COUNT(&shares[local]));
    for (int i = 0; __builtin_popcount(nodes) > 1 && i < topology.cpu_count; i++)
        REQUIRE((nodes >> cpus[i].node & 1) == CPU_ISSET((size_t)cpus[i].number, &shares[local]));
    if (topology.gpus.count > 0)
        REQUIRE(nodes == 1U << topology.gpus.nodes[local % topology.gpus.count]);
    return size;
}

static void every_plan_keeps_the_promises(void)
{
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        const int cores = invent_topology(&seed);
        const int count = 1 + (int)unit_random(&seed, round % 2 == 0 ? 8 : MOST_RANKS);
        const bool is_bound = binding_plan(&topology, count, shares);
        const int threads = binding_thread_count(&topology, count, is_bound ? shares : NULL);
        REQUIRE(threads >= 1 && threads * count <= MAX(cores, count));
        REQUIRE(topology.gpus.count > 0 || is_bound == (count <= topology.cpu_count));
        cpu_set_t all;
        CPU_ZERO(&all);
        int total = 0;
        for (int local = 0; is_bound && local < count; local++) {
            total += check_share(local, topology.gpus.count == 0 && count <= cores);
            CPU_OR(&all, &all, &shares[local]);
        }
        REQUIRE(total == CPU_COUNT(&all));
    }
}

UNIT_MAIN(CASE(ranks_get_whole_cores_however_siblings_are_numbered),
          CASE(ranks_stay_within_a_node_or_get_whole_ones), CASE(only_allowed_cpus_are_shared_out),
          CASE(a_host_without_files_is_one_node_of_plain_cores),
          CASE(each_rank_is_on_the_node_of_its_gpu), CASE(visible_devices_are_followed),
          CASE(a_hidden_gpu_has_no_number), CASE(ranks_whose_gpus_are_in_doubt_stay_unbound),
          CASE(threads_follow_physical_cores_and_the_quota), CASE(every_plan_keeps_the_promises))
