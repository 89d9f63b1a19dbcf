/* Gives the process's NCCL a pre-shared key, with which it puts its own sockets under TLS. Only
 * builds of NCCL 2.32 or later that were made with TLS can use one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

/* ncclEncryptionConfig_t. */
struct nccl_key_config {
    size_t size;
    unsigned magic;
    unsigned version;
    int mode;
    const char *key;
};

enum {
    NCCL_KEY_MODE = 1
};

/* Whether NCCL is loaded, and can use a key. */
bool nccl_key_is_usable(void);

/* The key is text of at least 32 bytes. It must be usable. */
muster_status nccl_key_set(const char *key, muster_error *error);
