#include "server/scheduler/core/effects.h"

#include "common/base/random.h"
#include "common/base/text.h"

static void record(const struct record *made)
{
    const struct scheduler_effects *effects = &made->run->scheduler->effects;
    if (!made->run->is_silent)
        effects->record(effects->context, made);
}

void record_change(const struct run *run, enum record_kind kind, const void *item)
{
    record(&(struct record){.kind = kind, .change = RECORD_CHANGED, .run = run, .item = item});
}

void record_notable(const struct run *run, enum record_kind kind, const void *item)
{
    record(&(struct record){.kind = kind, .change = RECORD_NOTABLE, .run = run, .item = item});
}

void record_drop(const struct run *run, enum record_kind kind, const void *item)
{
    record(&(struct record){.kind = kind, .change = RECORD_DROPPED, .run = run, .item = item});
}

void scheduler_random_hex(struct scheduler *scheduler, char *to, size_t digits)
{
    uint8_t bytes[TOKEN_DIGITS / 2];
    scheduler->effects.random(scheduler->effects.context, bytes, digits / 2);
    text_hex(to, bytes, digits / 2);
}
