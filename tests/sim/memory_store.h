/* A store that survives a simulated crash, except for changes that were only staged. */
#pragma once

#include "tests/sim/sim.h"

struct store *memory_store_new(void);
void memory_store_lose_staged(struct store *store);
