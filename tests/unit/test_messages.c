#include <string.h>

#include "common/base/text.h"
#include "common/rpc/frame.h"
#include "common/rpc/headers.h"
#include "common/rpc/json.h"
#include "tests/support/unit.h"
#include "unit/testing.pb-c.h"

static muster_error error;
static char printed[4096];

/* JSON to a message, to bytes, to a message, and to JSON in `printed`. */
static muster_status transcode(const char *json)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    struct buffer bytes = {0};
    struct buffer text = {0};
    ProtobufCMessage *message;
    const muster_status status = json_decode(&testing__sample__descriptor, (const uint8_t *)json,
                                             strlen(json), &arena, &message, &error);
    if (status == MUSTER_OK) {
        REQUIRE(message_encode(message, &bytes));
        REQUIRE(message_decode(&testing__sample__descriptor, buffer_data(&bytes),
                               buffer_size(&bytes), &arena, &message, &error) == MUSTER_OK);
        REQUIRE(json_encode(message, &text) && buffer_append(&text, "", 1));
        TEXT_COPY(printed, (const char *)buffer_data(&text));
    }
    buffer_fini(&bytes);
    buffer_fini(&text);
    arena_fini(&arena);
    return status;
}

static muster_status decode(const void *bytes, size_t size, size_t budget)
{
    struct arena arena = ARENA_INIT(budget);
    ProtobufCMessage *message;
    const muster_status status =
        message_decode(&testing__sample__descriptor, bytes, size, &arena, &message, &error);
    arena_fini(&arena);
    return status;
}

static void defaults_are_printed_and_unset_choices_are_not(void)
{
    CHECK_NUMBER(transcode(""), MUSTER_OK);
    CHECK_TEXT(printed, "{\"small\":0,\"smallUnsigned\":0,\"large\":\"0\",\"largeUnsigned\":\"0\","
                        "\"single\":0.0,\"real\":0.0,"
                        "\"isSet\":false,\"text\":\"\",\"blob\":\"\",\"colour\":\"COLOUR_"
                        "UNSPECIFIED\",\"numbers\":[],\"children\":[]}");
}

static void every_spelling_that_proto3_allows_is_read(void)
{
    static const char *const cases[][2] = {
        {"{\"small\":-2147483648}", "\"small\":-2147483648"},
        {"{\"small\":\"1e2\"}", "\"small\":100"},
        {"{\"small_unsigned\":4294967295.0}", "\"smallUnsigned\":4294967295"},
        {"{\"large\":\"-9223372036854775808\"}", "\"large\":\"-9223372036854775808\""},
        {"{\"large\":9007199254740993}", "\"large\":\"9007199254740993\""},
        {"{\"largeUnsigned\":\"18446744073709551615\"}",
         "\"largeUnsigned\":\"18446744073709551615\""},
        {"{\"single\":\"-Infinity\",\"real\":\"NaN\"}",
         "\"single\":\"-Infinity\",\"real\":\"NaN\""},
        {"{\"real\":\"0.5\"}", "\"real\":0.5"},
        {"{\"blob\":\"-_8\"}", "\"blob\":\"+/8=\""},
        {"{\"blob\":\"YQ==\"}", "\"blob\":\"YQ==\""},
        {"{\"colour\":1}", "\"COLOUR_RED\""},
        {"{\"colour\":7}", "\"colour\":7"},
        {"{\"left\":0,\"right\":null}", "\"left\":0}"},
        {"{\"numbers\":[1,\"2\"],\"text\":\"\\u00e9\\n\"}", "\"text\":\"\xC3\xA9\\n\""},
        {"{\"children\":[{\"isSet\":true}]}", "\"isSet\":true"},
        {"\xEF\xBB\xBF {\r\n \"small\": 3 }\r\n", "\"small\":3"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_NUMBER(transcode(cases[i][0]), MUSTER_OK);
        CHECK_CONTAINS(printed, cases[i][1]);
    }
}

static void bad_json_is_refused_with_the_field(void)
{
    static const char *const cases[][2] = {
        {"{\"smal\":1}", "unknown field \"smal\": testing.Sample has small, smallUnsigned"},
        {"{\"children\":[{},{\"inner\":{\"x\":1}}]}", "unknown field \"children[1].inner.x\""},
        {"{\"small\":2147483648}", "field \"small\" must be a whole number"},
        {"{\"small\":1.5}", "not 1.5"},
        {"{\"small\":\"\"}", "field \"small\""},
        {"{\"smallUnsigned\":-1}", "unsigned 32 bits"},
        {"{\"large\":\"9223372036854775808\"}", "signed 64 bits"},
        {"{\"large\":1e18}", "field \"large\""},
        {"{\"single\":1e39}", "fits a float"},
        {"{\"isSet\":\"true\"}", "true or false"},
        {"{\"text\":5}", "a string"},
        {"{\"text\":\"a\\u0000b\"}", "\\u0000"},
        {"{\"blob\":\"Y\"}", "base64"},
        {"{\"colour\":\"red\"}", "one of COLOUR_UNSPECIFIED, COLOUR_RED"},
        {"{\"numbers\":[null]}", "numbers[0]"},
        {"{\"numbers\":1}", "an array"},
        {"{\"left\":1,\"right\":\"r\"}", "together with \"left\""},
        {"{\"small\":1,\"small\":2}", "duplicate"},
        {"{\"isSet\":true,\"is_set\":true}", "also given as"},
        {"[]", "must be an object"},
        {"{\"small\":1,}", "line 1, column 12"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_FAILS(transcode(cases[i][0]), MUSTER_INVALID_ARGUMENT, &error, cases[i][1]);
}

static void nesting_stops_at_the_limit(void)
{
    for (int depth = LIMIT_MESSAGE_DEPTH; depth <= LIMIT_MESSAGE_DEPTH + 1; depth++) {
        const muster_status expected =
            depth > LIMIT_MESSAGE_DEPTH ? MUSTER_RESOURCE_EXHAUSTED : MUSTER_OK;
        char json[512] = "";
        uint8_t bytes[64];
        size_t size = 0;
        for (int level = depth - 1; level > 0; level--) {
            text_append(json, sizeof json, "{\"inner\":");
            bytes[size++] = 11 << 3 | 2;
            bytes[size++] = (uint8_t)(2 * (level - 1));
        }
        text_append(json, sizeof json, "{%.*s", depth, "}}}}}}}}}}}}}}}}}}}}}}}}}}}}}}}}");
        CHECK_FAILS(transcode(json), expected, &error, "nested deeper");
        CHECK_FAILS(decode(bytes, size, MIB), expected, &error, "nested deeper");
    }
}

static void bad_bytes_are_refused(void)
{
    CHECK_FAILS(decode("\x42\x03"
                       "a\0b",
                       5, MIB),
                MUSTER_INVALID_ARGUMENT, &error, "\"text\"");
    CHECK_FAILS(decode("\x42\x01\xFF", 3, MIB), MUSTER_INVALID_ARGUMENT, &error, "UTF-8");
    CHECK_FAILS(decode("\x42\x09x", 3, MIB), MUSTER_INTERNAL, &error, "testing.Sample");
    CHECK_FAILS(decode("\xFF\xFF\xFF", 3, MIB), MUSTER_INTERNAL, &error, "cannot parse");
    uint8_t children[2000];
    for (size_t i = 0; i < sizeof children; i++)
        children[i] = i % 2 == 0 ? 13 << 3 | 2 : 0;
    CHECK_FAILS(decode(children, sizeof children, 32 * KIB), MUSTER_RESOURCE_EXHAUSTED, &error,
                "too much memory");
}

static void a_frame_is_judged_by_its_prefix(void)
{
    struct buffer bytes = {0};
    size_t size = 1;
    REQUIRE(buffer_append(&bytes, "\0\0\0\0\2x", 6));
    CHECK(frame_measure(&bytes, 2, &size, &error) == MUSTER_OK && size == 0);
    CHECK_FAILS(frame_measure(&bytes, 1, &size, &error), MUSTER_RESOURCE_EXHAUSTED, &error,
                "2 bytes");
    REQUIRE(buffer_append(&bytes, "yz", 2));
    CHECK(frame_measure(&bytes, 2, &size, &error) == MUSTER_OK && size == 7);
    bytes.memory[0] = 1;
    CHECK_FAILS(frame_measure(&bytes, 2, &size, &error), MUSTER_INTERNAL, &error, "compressed");
    buffer_fini(&bytes);
}

static void timeouts_round_up_and_saturate(void)
{
    int64_t ms = 0;
    CHECK(header_read_timeout("1n", &ms) && ms == 1);
    CHECK(header_read_timeout("1500u", &ms) && ms == 2);
    CHECK(header_read_timeout("2M", &ms) && ms == 120000);
    CHECK(header_read_timeout("99999999H", &ms) && ms == LIMIT_DURATION_MS);
    CHECK(!header_read_timeout("123456789S", &ms) && !header_read_timeout("5", &ms) &&
          !header_read_timeout("5s", &ms));
    CHECK_NUMBER(header_read_content_type("Application/JSON; charset=utf-8"), CONTENT_JSON);
    CHECK_NUMBER(header_read_content_type("application/grpc-web"), CONTENT_UNKNOWN);
}

UNIT_MAIN(CASE(defaults_are_printed_and_unset_choices_are_not),
          CASE(every_spelling_that_proto3_allows_is_read), CASE(bad_json_is_refused_with_the_field),
          CASE(nesting_stops_at_the_limit), CASE(bad_bytes_are_refused),
          CASE(a_frame_is_judged_by_its_prefix), CASE(timeouts_round_up_and_saturate))
