/* Fuzzes the JSON and protobuf decoders, with a type that has every kind of field. Any message that
 * is accepted must encode to JSON that decodes to the same message. */
#include "common/rpc/json.h"
#include "tests/fuzz/fuzz.h"
#include "unit/testing.pb-c.h"

static void check_round_trip(const ProtobufCMessage *message, struct arena *arena)
{
    struct buffer first = {0};
    struct buffer second = {0};
    ProtobufCMessage *again;
    REQUIRE(json_encode(message, &first));
    REQUIRE(json_decode(message->descriptor, buffer_data(&first), buffer_size(&first), arena,
                        &again, NULL) == MUSTER_OK);
    REQUIRE(json_encode(again, &second) && buffer_size(&first) == buffer_size(&second) &&
            memcmp(buffer_data(&first), buffer_data(&second), buffer_size(&first)) == 0);
    buffer_fini(&first);
    buffer_fini(&second);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (int is_json = 0; is_json <= 1; is_json++) {
        struct arena arena = MESSAGE_ARENA_INIT;
        ProtobufCMessage *message;
        muster_error error;
        if ((is_json ? json_decode : message_decode)(&testing__sample__descriptor, data, size,
                                                     &arena, &message, &error) == MUSTER_OK)
            check_round_trip(message, &arena);
        else
            fuzz_check_error(&error);
        arena_fini(&arena);
    }
    return 0;
}
