#include "client/cli/run/nccl_variables.h"

#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <link.h>
#include <muster/node.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cuda_loader/plugin_interface.h"
#include "common/base/text.h"

/* The plug-in is installed beside libmuster. Failing that, the loader is left to search for it. */
static struct path find_plugin(void)
{
    struct path directory = {""};
    void *library = dlopen("libmuster.so.1", RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *loaded;
    if (library != NULL && dlinfo(library, RTLD_DI_LINKMAP, &loaded) == 0)
        TEXT_COPY(directory.text, loaded->l_name);
    if (library != NULL)
        dlclose(library);
    char *real = realpath(dirname(directory.text), NULL);
    const struct path path = library != NULL && real != NULL ? path_join(real, PLUGIN_FILE_NAME)
                                                             : (struct path){PLUGIN_FILE_NAME};
    free(real);
    return path;
}

static bool has_rdma_and_gpu(void)
{
    glob_t devices;
    if (access("/dev/nvidiactl", F_OK) != 0 ||
        glob("/dev/infiniband/uverbs*", 0, NULL, &devices) != 0)
        return false;
    globfree(&devices);
    return true;
}

/* The variables may be those of a launcher that started this one. */
static bool leave_nccl_alone(bool is_ours)
{
    return !is_ours || (unsetenv("NCCL_NET") == 0 && unsetenv("NCCL_NET_PLUGIN") == 0 &&
                        unsetenv("NCCL_IB_DISABLE") == 0);
}

bool nccl_variables_export(const struct launch *launch)
{
    const char *network = getenv("NCCL_NET");
    const bool is_ours = network != NULL && strcmp(network, PLUGIN_NETWORK_NAME) == 0;
    if (settings_number(&launch->settings, SETTING_TRANSPORT) == MUSTER_TRANSPORT_PLAINTEXT)
        return leave_nccl_alone(is_ours);
    if (!is_ours && (network != NULL || getenv("NCCL_NET_PLUGIN") != NULL))
        fprintf(stderr,
                "muster run: NCCL uses Muster's encrypted links, not those that NCCL_NET or "
                "NCCL_NET_PLUGIN names; --transport plaintext leaves NCCL its own\n");
    else if (!is_ours && !launch->is_private && has_rdma_and_gpu())
        fprintf(stderr, "muster run: this host has RDMA, which is faster for NCCL than Muster's "
                        "links, but unencrypted; --transport plaintext uses it\n");
    /* Some releases of NCCL forget the plug-in's name when they unload it, so it is kept loaded.
     * Its one-sided transfers would use InfiniBand whatever network is named. */
    return setenv("NCCL_NET", PLUGIN_NETWORK_NAME, 1) == 0 &&
           setenv("NCCL_IB_DISABLE", "1", 1) == 0 &&
           setenv("NCCL_NET_PLUGIN", find_plugin().text, 1) == 0 &&
           setenv("NCCL_NET_PLUGIN_REF_COUNT", "1", 1) == 0;
}
