#include "client/parameters/parcel.h"

#include <string.h>

#include "common/base/limits.h"
#include "common/base/macros.h"

/* Copying less than this is quicker than handing another message to the link's thread. */
enum {
    DIRECT_BYTES = 128 * KIB
};

static uint32_t *sizes_of(const struct parcel *parcel)
{
    return (uint32_t *)parcel->sizes.memory;
}

static void **places_of(const struct parcel *parcel)
{
    return (void **)parcel->places.memory;
}

void parcel_clear(struct parcel *parcel)
{
    buffer_consume(&parcel->sizes, buffer_size(&parcel->sizes));
    buffer_consume(&parcel->places, buffer_size(&parcel->places));
    buffer_consume(&parcel->staged, buffer_size(&parcel->staged));
    parcel->has_failed = false;
}

void parcel_fini(struct parcel *parcel)
{
    buffer_fini(&parcel->sizes);
    buffer_fini(&parcel->places);
    buffer_fini(&parcel->staged);
}

static void add_frames(struct parcel *parcel, uint8_t *data, size_t bytes)
{
    for (size_t done = 0; done < bytes && !parcel->has_failed; done += LIMIT_FRAME_BYTES) {
        const uint32_t size = (uint32_t)MIN(bytes - done, LIMIT_FRAME_BYTES);
        const void *place = data != NULL ? data + done : NULL;
        parcel->has_failed = !buffer_append(&parcel->places, &place, sizeof place) ||
                             !buffer_append(&parcel->sizes, &size, sizeof size);
    }
}

/* Adds so many bytes of the parcel's own. NULL on failure. */
static void *stage(struct parcel *parcel, size_t bytes)
{
    uint8_t *room = !parcel->has_failed ? buffer_reserve(&parcel->staged, bytes) : NULL;
    parcel->has_failed = room == NULL;
    if (room == NULL)
        return NULL;
    buffer_commit(&parcel->staged, bytes);

    const size_t frames = parcel_frames(parcel);
    if (frames > 0 && places_of(parcel)[frames - 1] == NULL) {
        uint32_t *last = &sizes_of(parcel)[frames - 1];
        const size_t fitting = MIN(bytes, LIMIT_FRAME_BYTES - (size_t)*last);
        *last += (uint32_t)fitting;
        bytes -= fitting;
    }
    add_frames(parcel, NULL, bytes);
    return parcel->has_failed ? NULL : room;
}

void parcel_add(struct parcel *parcel, const void *data, size_t bytes)
{
    void *room;
    if (bytes >= DIRECT_BYTES)
        add_frames(parcel, (uint8_t *)data, bytes);
    else if ((room = stage(parcel, bytes)) != NULL)
        memcpy(room, data, bytes);
}

void parcel_expect(struct parcel *parcel, void *data, size_t bytes)
{
    if (bytes >= DIRECT_BYTES)
        add_frames(parcel, data, bytes);
    else
        stage(parcel, bytes);
}

void parcel_deliver(struct parcel *parcel, void *data, size_t bytes)
{
    if (bytes >= DIRECT_BYTES)
        return;
    memcpy(data, buffer_data(&parcel->staged), bytes);
    buffer_consume(&parcel->staged, bytes);
}

void *parcel_frame(const struct parcel *parcel, size_t index, size_t *staged_bytes, size_t *bytes)
{
    *bytes = sizes_of(parcel)[index];
    if (places_of(parcel)[index] != NULL)
        return places_of(parcel)[index];
    *staged_bytes += *bytes;
    return parcel->staged.memory + (*staged_bytes - *bytes);
}
