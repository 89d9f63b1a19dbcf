#include "common/net/loop.h"

#include "common/base/clock.h"
#include "common/base/macros.h"

struct event_base *loop_new(void)
{
    struct event_config *config = event_config_new();
    if (config == NULL)
        return NULL;
    /* The coarse or cached clock would fire timers before our own clock says that they are due. */
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
                                      EVENT_BASE_FLAG_PRECISE_TIMER |
                                      EVENT_BASE_FLAG_NO_CACHE_TIME);
    struct event_base *loop = event_base_new_with_config(config);
    event_config_free(config);
    return loop;
}

void loop_free(struct event_base *loop)
{
    if (loop != NULL)
        event_base_free(loop);
}

void loop_event_free(struct event *event)
{
    if (event != NULL)
        event_free(event);
}

void loop_after(struct event *event, int64_t delay_ms)
{
    delay_ms = MAX(delay_ms, 0);
    event_add(event,
              &(struct timeval){.tv_sec = delay_ms / 1000, .tv_usec = delay_ms % 1000 * 1000});
}

void loop_at(struct event *event, int64_t deadline_ms)
{
    if (deadline_ms == DEADLINE_NEVER)
        event_del(event);
    else
        loop_after(event, deadline_ms - clock_now_ms());
}

void loop_soon(struct event *event)
{
    event_active(event, EV_TIMEOUT, 0);
}
