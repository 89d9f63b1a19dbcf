#include "client/cli/run/gpus.h"

#include <ctype.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/limits.h"
#include "common/base/text.h"

enum {
    VENDOR_AMD = 0x1002,
    VENDOR_INTEL = 0x8086,
    VENDOR_NVIDIA = 0x10de,
    CLASS_DISPLAY = 0x03,
    CLASS_ACCELERATOR = 0x12,
    SUBCLASS_VGA = 0x00
};

struct file_field {
    char text[96];
};

/* The GPUs that this process may open, in the order of their PCI addresses. */
struct gpu_inventory {
    struct gpu_device {
        struct file_field uuid;
        struct file_field model;
        int node;
    } devices[GPUS_MOST];
    int count;
    bool has_driver;
    bool has_mig; /* Some GPU is split into instances, which changes CUDA's numbering. */
};

/* The rest of the line after `label`, or an empty text. An empty label gives the first line. */
static struct file_field read_field(const char *directory, const char *name, const char *label)
{
    struct file_field field = {""};
    struct buffer contents = {0};
    char *found = file_read(path_join(directory, name).text, 64 * KIB, &contents, NULL) == MUSTER_OK
                      ? strstr((char *)contents.memory, label)
                      : NULL;
    if (found != NULL) {
        found[strcspn(found, "\n")] = '\0';
        text_trim(field.text, sizeof field.text, found + strlen(label));
    }
    buffer_fini(&contents);
    return field;
}

/* The matching paths, sorted. The caller calls globfree. */
static glob_t list_paths(const char *root, const char *pattern)
{
    glob_t paths = {0};
    if (glob(path_join(root, pattern).text, 0, NULL, &paths) != 0)
        paths.gl_pathc = 0;
    return paths;
}

/* Whether this process may use the GPU. A container hides a GPU by leaving out its device file, and
 * a cgroup by denying access to that file. */
static bool may_use(const char *device_file)
{
    return access(device_file, R_OK | W_OK) == 0;
}

static void add_device(const char *root, const char *directory, struct gpu_inventory *inventory)
{
    const struct file_field minor = read_field(directory, "information", "Device Minor:");
    char name[160] = "";
    text_append(name, sizeof name, "dev/nvidia%s", minor.text);
    if (minor.text[0] == '\0')
        return;
    inventory->has_driver = true;
    if (!may_use(path_join(root, name).text))
        return;

    const struct path pci =
        path_join(path_join(root, "sys/bus/pci/devices").text, basename(directory));
    const struct file_field node = read_field(pci.text, "numa_node", "");
    inventory->devices[inventory->count++] = (struct gpu_device){
        .uuid = read_field(directory, "information", "GPU UUID:"),
        .model = read_field(directory, "information", "Model:"),
        .node =
            isdigit((unsigned char)node.text[0]) ? (int)strtol(node.text, NULL, 10) : NODE_UNKNOWN};

    name[0] = '\0';
    text_append(name, sizeof name, "proc/driver/nvidia/capabilities/gpu%s/mig/gi*", minor.text);
    glob_t instances = list_paths(root, name);
    inventory->has_mig |= instances.gl_pathc > 0;
    globfree(&instances);
}

static void read_inventory(const char *root, struct gpu_inventory *inventory)
{
    glob_t paths = list_paths(root, "proc/driver/nvidia/gpus/*");
    for (size_t i = 0; i < paths.gl_pathc && inventory->count < GPUS_MOST; i++)
        add_device(root, paths.gl_pathv[i], inventory);
    globfree(&paths);
    if (inventory->has_driver)
        return;

    /* Some sandboxes show the device files and nothing else. */
    paths = list_paths(root, "dev/nvidia[0-9]*");
    for (size_t i = 0; i < paths.gl_pathc && inventory->count < GPUS_MOST; i++) {
        if (may_use(paths.gl_pathv[i]))
            inventory->devices[inventory->count++] = (struct gpu_device){.node = NODE_UNKNOWN};
    }
    globfree(&paths);
}

/* Whether the host has accelerators other than the NVIDIA GPUs in the inventory. A server's
 * management console and Intel's integrated graphics do not count. NVIDIA's GPUs count only with
 * `counts_nvidia`, for when their driver has not described them, since it may be loaded only on
 * first use. */
static bool has_other_accelerators(const char *root, bool counts_nvidia)
{
    bool has_one = false;
    glob_t paths = list_paths(root, "sys/bus/pci/devices/*");
    for (size_t i = 0; !has_one && i < paths.gl_pathc; i++) {
        const long code = strtol(read_field(paths.gl_pathv[i], "class", "").text, NULL, 16);
        has_one = code >> 16 == CLASS_ACCELERATOR;
        if (code >> 16 != CLASS_DISPLAY)
            continue;
        const long vendor = strtol(read_field(paths.gl_pathv[i], "vendor", "").text, NULL, 16);
        has_one = vendor == VENDOR_AMD || (vendor == VENDOR_NVIDIA && counts_nvidia) ||
                  (vendor == VENDOR_INTEL && (code >> 8 & 0xFF) != SUBCLASS_VGA);
    }
    globfree(&paths);
    return has_one;
}

/* Returns the NUMA node of CUDA's device `index`. CUDA numbers the fastest GPU first unless told
 * otherwise, and equal ones in bus order. Where the order is in doubt, the node is still known if
 * all the GPUs share it. */
static int node_of_index(const struct gpu_inventory *inventory, int index)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    const struct gpu_device *devices = inventory->devices;
    bool has_one_model = true;
    bool has_one_node = true;
    for (int i = 1; i < inventory->count; i++) {
        has_one_model &= strcmp(devices[i].model.text, devices[0].model.text) == 0;
        has_one_node &= devices[i].node == devices[0].node;
    }
    const bool is_bus_order = has_one_model || (order != NULL && strcmp(order, "PCI_BUS_ID") == 0);
    return has_one_node || (is_bus_order && !inventory->has_mig) ? devices[index].node
                                                                 : NODE_UNKNOWN;
}

/* CUDA accepts any prefix that only one UUID has. */
static int node_of_uuid(const struct gpu_inventory *inventory, const char *prefix, size_t length)
{
    int node = NODE_UNKNOWN;
    int matches = 0;
    for (int i = 0; i < inventory->count; i++) {
        if (strncasecmp(inventory->devices[i].uuid.text, prefix, length) == 0) {
            node = inventory->devices[i].node;
            matches++;
        }
    }
    return matches == 1 ? node : NODE_UNKNOWN;
}

/* As in CUDA, the first entry that names no device ends the list. */
static void select_visible(const struct gpu_inventory *inventory, const char *list,
                           struct gpus *gpus)
{
    while (gpus->count < GPUS_MOST) {
        list += strspn(list, " ");
        const long index = isdigit((unsigned char)list[0]) ? strtol(list, NULL, 10) : -1;
        if (index >= 0 && index < inventory->count)
            gpus->nodes[gpus->count++] = node_of_index(inventory, (int)index);
        else if (strncmp(list, "GPU-", strlen("GPU-")) == 0)
            gpus->nodes[gpus->count++] = node_of_uuid(inventory, list, strcspn(list, ", "));
        else if (strncmp(list, "MIG-", strlen("MIG-")) == 0)
            gpus->nodes[gpus->count++] = NODE_UNKNOWN;
        else
            return;
        list += strcspn(list, ",");
        list += list[0] == ',';
    }
}

void gpus_read(const char *root, struct gpus *gpus)
{
    struct gpu_inventory inventory = {0};
    read_inventory(root, &inventory);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    const bool may_see_nvidia = visible == NULL || (visible[0] != '\0' && visible[0] != '-');
    *gpus = (struct gpus){
        .has_others = has_other_accelerators(root, may_see_nvidia && !inventory.has_driver)};
    if (visible != NULL) {
        select_visible(&inventory, visible, gpus);
        return;
    }
    for (; gpus->count < inventory.count; gpus->count++)
        gpus->nodes[gpus->count] = node_of_index(&inventory, gpus->count);
}
