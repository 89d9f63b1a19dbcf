/* Fuzzes the header of a safetensors file. If the input's second byte is a brace, the input is one
 * byte with the size of the data, and then the header's JSON. That spares the fuzzer from guessing
 * lengths. */
#include "common/tensor/safetensors.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/scratch.h"

/* Reads the header of a file that consists of `start` and then `more_bytes` zeros. */
static bool read_file(const struct buffer *start, uint64_t more_bytes, struct layout *layout)
{
    const struct scratch file = scratch_of(buffer_data(start), buffer_size(start));
    const uint64_t size = buffer_size(start) + more_bytes;
    REQUIRE(ftruncate(file.fd, (off_t)size) == 0);
    uint64_t end;
    muster_error error;
    const bool is_read = safetensors_read_header(file.fd, layout, &end, &error) == MUSTER_OK;
    close(file.fd);
    if (!is_read) {
        fuzz_check_error(&error);
        return false;
    }
    for (size_t i = 0; i < layout->count; i++)
        end += tensor_spec_bytes(layout->specs[i]);
    REQUIRE(end == size);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const bool is_bare = size > 1 && data[1] == '{';
    const uint64_t length = size - is_bare;
    struct buffer bytes = {0};
    REQUIRE(!is_bare || buffer_append(&bytes, &length, sizeof length));
    REQUIRE(length == 0 || buffer_append(&bytes, data + is_bare, length));
    struct layout layout;
    struct layout again = {0};
    if (read_file(&bytes, is_bare ? data[0] : 0, &layout)) {
        buffer_fini(&bytes);
        REQUIRE(safetensors_write_header(&layout, &bytes, NULL) == MUSTER_OK);
        REQUIRE(read_file(&bytes, layout.bytes, &again) && again.count == layout.count);
        REQUIRE(layout_check_part(&layout, &again, NULL) == MUSTER_OK);
    }
    layout_fini(&again);
    layout_fini(&layout);
    buffer_fini(&bytes);
    return 0;
}
