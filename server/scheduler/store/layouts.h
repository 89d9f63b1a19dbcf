/* Which fields of each kind of record are stored, and under which names. This is part of the state
 * file's format: a name keeps its meaning, and a field that is missing is zero. */
#pragma once

#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/store/fields.h"

struct record_layout {
    const char *name;
    const struct field *fields;
};

extern const struct record_layout record_layouts[RECORD_KIND_END];
