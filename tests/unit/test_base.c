/* Tests the building blocks in common/base. */
#include <string.h>

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/limits.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "common/net/address.h"
#include "common/net/backoff.h"
#include "tests/support/unit.h"

static void escaping_keeps_text_and_defuses_controls(void)
{
    static const char *const cases[][2] = {
        {"plain \xC3\xA9\xF0\x9F\x98\x80", "plain \xC3\xA9\xF0\x9F\x98\x80"},
        {"a\nb\x1B[2J", "a\\x0ab\\x1b[2J"},
        {"\xC2\x9B", "\\xc2\\x9b"},
        {"\xFF\xC0\x80\xED\xA0\x80", "\\xff\\xc0\\x80\\xed\\xa0\\x80"},
        {"cut \xE2\x82", "cut \\xe2\\x82"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char once[64];
        char twice[64];
        text_escape(once, sizeof once, cases[i][0]);
        text_escape(twice, sizeof twice, once);
        CHECK_TEXT(once, cases[i][1]);
        CHECK_TEXT(twice, once);
    }
}

static void a_long_message_is_cut_between_characters(void)
{
    char text[2001] = "";
    for (int i = 0; i < 1000; i++)
        text_append(text, sizeof text, "\xC3\xA9");
    muster_error error;
    error_set(&error, MUSTER_ABORTED, "x%s", text);
    error_prepend(&error, "context");
    CHECK(text_is_utf8((const uint8_t *)error.message, strlen(error.message)));
    CHECK(strncmp(error.message, "context: x\xC3\xA9", 12) == 0);
    CHECK_TEXT(error.message + strlen(error.message) - 3, "...");
}

static void digits_sort_as_numbers(void)
{
    static const char *const sorted[] = {"",
                                         "2",
                                         "10",
                                         "a",
                                         "a02",
                                         "a2",
                                         "a2-9",
                                         "a2-10",
                                         "a10",
                                         "a99999999999999999999",
                                         "a100000000000000000000",
                                         "b"};
    for (size_t i = 0; i < COUNT_OF(sorted); i++) {
        for (size_t j = 0; j < COUNT_OF(sorted); j++) {
            const int order = text_compare_natural(sorted[i], sorted[j]);
            CHECK_NUMBER((order > 0) - (order < 0), (i > j) - (i < j));
        }
    }
}

static void bad_percent_escapes_stay(void)
{
    char out[32];
    CHECK(text_percent_decode(out, sizeof out, "%41%zz%00%4", 11));
    CHECK_TEXT(out, "A%zz%00%4");
    CHECK(text_percent_decode(out, sizeof out, "a%20", 4));
    CHECK_TEXT(out, "a ");
    CHECK(!text_percent_decode(out, 3, "abc", 3));
}

static void durations_are_whole_or_refused(void)
{
    static const struct {
        const char *text;
        int64_t ms;
    } good[] = {{"500ms", 500}, {"10s", 10000}, {"5m", 300000}, {"2h", 7200000},
                {"7", 7000},    {"1.5s", 1500}, {"0.25", 250},  {"10 s", 10000}};
    static const char *const bad[] = {"",         "s",   "-1s",   "1.0005s", "1,5s",
                                      "10x",      "1e3", "5m30s", "1.",      "99999999999999999999",
                                      "9999999h", "0"};
    int64_t ms = 0;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        CHECK_NUMBER(parse_duration(good[i].text, 1, &ms, NULL), MUSTER_OK);
        CHECK_NUMBER(ms, good[i].ms);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK_NUMBER(parse_duration(bad[i], 1, &ms, NULL), MUSTER_INVALID_ARGUMENT);
}

static void integers_are_never_narrowed(void)
{
    static const char *const bad[] = {
        "", "-", "4x", "4.0", "0x10", "4294967300", "18446744073709551620", "0", "101"};
    int64_t value = 0;
    muster_error error;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK_FAILS(parse_integer(bad[i], 1, 100, &value, &error), MUSTER_INVALID_ARGUMENT, &error,
                    "from 1 to 100");
    CHECK_NUMBER(parse_integer("010", 1, 100, &value, NULL), MUSTER_OK);
    CHECK_NUMBER(value, 10);
    CHECK_NUMBER(parse_size("1.5K", &value, NULL), MUSTER_OK);
    CHECK_NUMBER(value, 1536);
}

static void addresses_round_trip_or_are_refused(void)
{
    static const char *const good[] = {
        "host:1", "a.b-c_d:65535", "10.0.0.1:80", "[::1]:7470", "host", ":0", ":7000-7003"};
    static const char *const bad[][2] = {
        {"h:70000", "1 to 65535"},  {"h:0", "1 to 65535"},      {"h:", "1 to 65535"},
        {":80", "host is missing"}, {"https://h:1", "scheme"},  {"[::1", "IPV6"},
        {"a b:1", "neither"},       {"300.1.1.1:1", "neither"}, {"h:1-2", "1 to 65535"}};
    struct address address;
    muster_error error;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        CHECK_NUMBER(address_parse(good[i], ADDRESS_LISTEN, &address, NULL), MUSTER_OK);
        CHECK_TEXT(address_format(&address).text, good[i]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK_FAILS(address_parse(bad[i][0], ADDRESS_DIAL, &address, &error),
                    MUSTER_INVALID_ARGUMENT, &error, bad[i][1]);
    CHECK_FAILS(address_parse(":9-3", ADDRESS_LISTEN, &address, &error), MUSTER_INVALID_ARGUMENT,
                &error, "range");
}

static void pauses_grow_to_a_cap_and_are_jittered(void)
{
    struct backoff backoff = {0};
    CHECK(backoff_next_ms(&backoff) <= BACKOFF_FIRST_MS * 12 / 10);
    int64_t least = INT64_MAX;
    int64_t most = 0;
    for (int i = 0; i < 500; i++) {
        const int64_t pause_ms = backoff_next_ms(&backoff);
        least = i > 20 ? MIN(least, pause_ms) : least;
        most = MAX(most, pause_ms);
    }
    CHECK(least >= 800 && least < 900);
    CHECK(most > 1100 && most <= 1200);
}

static struct timer timers[200];
static int64_t due_ms[COUNT_OF(timers)];
static int64_t last_rung_ms;

static void ring(struct timer *timer)
{
    CHECK(due_ms[timer - timers] >= last_rung_ms);
    last_rung_ms = due_ms[timer - timers];
    due_ms[timer - timers] = INT64_MAX;
}

static void the_timer_heap_agrees_with_a_plain_array(void)
{
    struct timer_heap heap = {0};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        due_ms[i] = INT64_MAX;
    for (int64_t now_ms = 0; now_ms < 20000; now_ms++) {
        const uint32_t index = unit_random(&seed, COUNT_OF(timers));
        due_ms[index] = unit_random(&seed, 4) == 0 ? INT64_MAX : now_ms + unit_random(&seed, 500);
        if (due_ms[index] == INT64_MAX)
            timer_heap_cancel(&heap, &timers[index]);
        else
            timer_heap_set(&heap, &timers[index], due_ms[index], ring);
        timer_heap_fire(&heap, now_ms);
        int64_t next_ms = INT64_MAX;
        for (size_t i = 0; i < COUNT_OF(timers); i++)
            next_ms = MIN(next_ms, due_ms[i]);
        CHECK(next_ms > now_ms);
        CHECK_NUMBER(timer_heap_next_ms(&heap), next_ms);
    }
}

static void a_busy_buffer_keeps_order_and_stays_small(void)
{
    struct buffer buffer = {0};
    uint64_t seed = 2;
    uint8_t written = 0;
    uint8_t expected = 0;
    for (int i = 0; i < 20000; i++) {
        for (uint32_t n = unit_random(&seed, 50); n > 0 && buffer_size(&buffer) < 1000;
             n--, written++)
            REQUIRE(buffer_append(&buffer, &written, 1));
        for (uint32_t n = unit_random(&seed, 45); n > 0 && buffer_size(&buffer) > 0; n--) {
            CHECK_NUMBER(buffer_data(&buffer)[0], expected++);
            buffer_consume(&buffer, 1);
        }
    }
    CHECK(buffer.capacity <= 4096);
    buffer_fini(&buffer);
}

static void an_arena_stops_at_its_budget(void)
{
    struct arena arena = ARENA_INIT(10 * KIB);
    size_t given = 0;
    while (arena_allocate(&arena, 1, 96) != NULL)
        given += 96;
    CHECK(given > 5 * KIB && given <= 10 * KIB);
    arena_fini(&arena);
    CHECK(arena_allocate(&arena, SIZE_MAX / 2, 4) == NULL);
}

#if defined(__x86_64__)
#define MAY_FUSE __attribute__((target("fma"), noinline))
#define CAN_FUSE __builtin_cpu_supports("fma")
#else
#define MAY_FUSE __attribute__((noinline))
#define CAN_FUSE true
#endif

MAY_FUSE static double multiply_and_add(double a, double b, double c)
{
    return a * b + c;
}

/* Checks the compiler flags, which this file shares with all others. The product is 1 - 2^-60,
 * which rounds to 1. */
static void a_product_is_rounded_before_it_is_added(void)
{
    const volatile double small = 0x1p-30;
    CHECK(!CAN_FUSE || multiply_and_add(1 + small, 1 - small, -1) == 0);
}

UNIT_MAIN(CASE(a_product_is_rounded_before_it_is_added),
          CASE(escaping_keeps_text_and_defuses_controls),
          CASE(a_long_message_is_cut_between_characters), CASE(digits_sort_as_numbers),
          CASE(bad_percent_escapes_stay), CASE(durations_are_whole_or_refused),
          CASE(integers_are_never_narrowed), CASE(addresses_round_trip_or_are_refused),
          CASE(pauses_grow_to_a_cap_and_are_jittered),
          CASE(the_timer_heap_agrees_with_a_plain_array),
          CASE(a_busy_buffer_keeps_order_and_stays_small), CASE(an_arena_stops_at_its_budget))
