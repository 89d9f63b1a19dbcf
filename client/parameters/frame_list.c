#include "client/parameters/frame_list.h"

#include <string.h>

#include "common/base/limits.h"
#include "common/base/macros.h"

/* Copying fewer bytes than this is quicker than handing another message to the link's thread. */
enum {
    DIRECT_BYTES = 128 * KIB
};

static uint32_t *sizes_of(const struct frame_list *list)
{
    return (uint32_t *)list->sizes.memory;
}

static void **places_of(const struct frame_list *list)
{
    return (void **)list->places.memory;
}

void frame_list_clear(struct frame_list *list)
{
    buffer_consume(&list->sizes, buffer_size(&list->sizes));
    buffer_consume(&list->places, buffer_size(&list->places));
    buffer_consume(&list->staged, buffer_size(&list->staged));
    list->has_failed = false;
}

void frame_list_fini(struct frame_list *list)
{
    buffer_fini(&list->sizes);
    buffer_fini(&list->places);
    buffer_fini(&list->staged);
}

static void add_frames(struct frame_list *list, uint8_t *data, size_t bytes)
{
    for (size_t done = 0; done < bytes && !list->has_failed; done += LIMIT_FRAME_BYTES) {
        const uint32_t size = (uint32_t)MIN(bytes - done, LIMIT_FRAME_BYTES);
        const void *place = data != NULL ? data + done : NULL;
        list->has_failed = !buffer_append(&list->places, &place, sizeof place) ||
                           !buffer_append(&list->sizes, &size, sizeof size);
    }
}

/* Adds that many bytes of the list's own memory to the frames. Returns their address, or NULL on
 * failure. */
static void *stage(struct frame_list *list, size_t bytes)
{
    uint8_t *room = !list->has_failed ? buffer_reserve(&list->staged, bytes) : NULL;
    list->has_failed = room == NULL;
    if (room == NULL)
        return NULL;
    buffer_commit(&list->staged, bytes);

    const size_t frames = frame_list_count(list);
    if (frames > 0 && places_of(list)[frames - 1] == NULL) {
        uint32_t *last = &sizes_of(list)[frames - 1];
        const size_t fitting = MIN(bytes, LIMIT_FRAME_BYTES - (size_t)*last);
        *last += (uint32_t)fitting;
        bytes -= fitting;
    }
    add_frames(list, NULL, bytes);
    return list->has_failed ? NULL : room;
}

void frame_list_add(struct frame_list *list, const void *data, size_t bytes)
{
    void *room;
    if (bytes >= DIRECT_BYTES)
        add_frames(list, (uint8_t *)data, bytes);
    else if ((room = stage(list, bytes)) != NULL)
        memcpy(room, data, bytes);
}

void frame_list_expect(struct frame_list *list, void *data, size_t bytes)
{
    if (bytes >= DIRECT_BYTES)
        add_frames(list, data, bytes);
    else
        stage(list, bytes);
}

void frame_list_deliver(struct frame_list *list, void *data, size_t bytes)
{
    if (bytes >= DIRECT_BYTES)
        return;
    memcpy(data, buffer_data(&list->staged), bytes);
    buffer_consume(&list->staged, bytes);
}

void *frame_list_get(const struct frame_list *list, size_t index, size_t *staged_bytes,
                     size_t *bytes)
{
    *bytes = sizes_of(list)[index];
    if (places_of(list)[index] != NULL)
        return places_of(list)[index];
    *staged_bytes += *bytes;
    return list->staged.memory + (*staged_bytes - *bytes);
}
