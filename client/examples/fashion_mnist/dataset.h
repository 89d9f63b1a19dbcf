/* Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence): grey 28 x 28 pictures of
 * ten kinds of clothing, in the IDX format, compressed or not. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PIXELS = 28 * 28,
    CLASSES = 10
};

struct dataset {
    size_t count;
    uint8_t *pixels;
    uint8_t *labels;
};

/* `part` is "train" or "t10k". Prints why it fails. Call dataset_fini either way. */
bool dataset_load(struct dataset *dataset, const char *directory, const char *part);
void dataset_fini(struct dataset *dataset);
