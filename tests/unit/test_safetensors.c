/* Layouts, and the headers that store them. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/tensor/safetensors.h"
#include "tests/support/scratch.h"

#define REFUSED(call, part) CHECK_FAILS(call, MUSTER_INVALID_ARGUMENT, &error, part)
#define ONE_TENSOR(fields) "{'a':{" fields "}}"
#define BYTES(name, count, offsets)                                                                \
    "'" name "':{'dtype':'U8','shape':[" count "],'data_offsets':[" offsets "]}"

static struct layout layout;
static uint64_t data_offset;
static muster_error error;

static muster_status read_file(const void *start, size_t size, uint64_t more_bytes)
{
    const struct scratch file = scratch_of(start, size);
    REQUIRE(ftruncate(file.fd, (off_t)(size + more_bytes)) == 0);
    layout_fini(&layout);
    const muster_status status = safetensors_read_header(file.fd, &layout, &data_offset, &error);
    close(file.fd);
    return status;
}

/* Single quotes stand for double ones. Spaces fill the header up to `least_bytes`. */
static muster_status read_padded(const char *json, size_t least_bytes, uint64_t data_bytes)
{
    const uint64_t length = MAX(strlen(json), least_bytes);
    char *bytes = malloc(8 + length);
    REQUIRE(bytes != NULL);
    memcpy(bytes, &length, 8);
    memset(bytes + 8, ' ', length);
    for (size_t i = 0; json[i] != '\0'; i++)
        bytes[8 + i] = (char)(json[i] == '\'' ? '"' : json[i]);
    const muster_status status = read_file(bytes, 8 + length, data_bytes);
    free(bytes);
    return status;
}

static void renew(size_t capacity, const char *metadata)
{
    layout_fini(&layout);
    REQUIRE(layout_init(&layout, capacity, metadata, NULL) == MUSTER_OK);
}

static void check_round_trip(void)
{
    struct layout before;
    struct buffer header = {0};
    REQUIRE(layout_copy(&before, &layout, NULL) == MUSTER_OK);
    REQUIRE(safetensors_write_header(&before, &header, NULL) == MUSTER_OK);
    CHECK_FAILS(read_file(buffer_data(&header), buffer_size(&header), before.bytes), MUSTER_OK,
                &error, "");
    CHECK(data_offset == buffer_size(&header) && data_offset % 8 == 0);
    REQUIRE(layout.count == before.count && layout_check_part(&layout, &before, NULL) == MUSTER_OK);
    CHECK(strcmp(layout.metadata, before.metadata) == 0);
    for (size_t i = 0; i < before.count; i++) {
        const struct tensor_spec *spec = layout_find(&layout, before.specs[i]->name);
        CHECK(spec->offset == before.specs[i]->offset &&
              spec->is_boolean == before.specs[i]->is_boolean);
    }
    buffer_fini(&header);
    layout_fini(&before);
}

static void tensors_come_in_the_order_of_their_data(void)
{
    REQUIRE(read_padded("{'w':{'dtype':'BF16','shape':[2,3],'data_offsets':[8,20]},"
                        "'__metadata__':{'format':'pt'},"
                        "'none':{'dtype':'F32','shape':[4,0],'data_offsets':[8,8]},"
                        "'step':{'dtype':'I64','shape':[],'data_offsets':[0,8]}}",
                        301, 20) == MUSTER_OK);
    REQUIRE(layout.count == 3);
    CHECK(data_offset == 309 && layout.elements == 7 && layout.bytes == 20);
    CHECK_TEXT(layout.specs[0]->name, "step");
    CHECK_TEXT(layout.metadata, "{\"format\":\"pt\"}");
    const struct tensor_spec *w = layout_find(&layout, "w");
    CHECK(w->position == 2 && w->dtype == MUSTER_BF16 && w->dimensions == 2 && w->shape[1] == 3);
    CHECK(w->count == 6 && w->first == 1 && w->offset == 8);
    check_round_trip();
    CHECK(read_padded("{'__metadata__':null}", 0, 0) == MUSTER_OK && layout.count == 0);
    check_round_trip();
}

static void every_type_has_its_size(void)
{
    static const char *const types[] = {"BOOL", "I8",  "U8",  "I16", "U16", "F16", "BF16",
                                        "I32",  "U32", "F32", "I64", "U64", "F64"};
    static const size_t sizes[] = {1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 8, 8, 8};
    renew(COUNT_OF(types), "");
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        REQUIRE(layout_add(&layout, types[i], types[i], (uint64_t[]){3}, 1, NULL) == MUSTER_OK);
        CHECK_NUMBER(tensor_spec_bytes(layout.specs[i]), 3 * sizes[i]);
        CHECK_TEXT(layout_type_name(layout.specs[i]->dtype, layout.specs[i]->is_boolean), types[i]);
    }
    CHECK_TEXT(layout_type_name(MUSTER_LONG_DOUBLE, false), "");
    check_round_trip();
}

static void a_bad_header_is_refused_with_its_fault(void)
{
    static const char *const cases[][2] = {
        {"", "not that of a safetensors file"},
        {"[]", "it is not an object"},
        {"{" BYTES("a", "2", "0,2") "," BYTES("a", "2", "2,4") "}", "duplicate"},
        {"{'__metadata__':{'a':1}}", "not a map of texts"},
        {"{'a':4}", "tensor \"a\" needs a dtype"},
        {ONE_TENSOR("'dtype':'U8','shape':[4]"), "tensor \"a\" needs"},
        {"{" BYTES("a", "4", "0,4,4") "}", "two data_offsets"},
        {ONE_TENSOR("'dtype':'F8_E4M3','shape':[4],'data_offsets':[0,4]"), "type is \"F8_E4M3\""},
        {ONE_TENSOR("'dtype':'','shape':[4],'data_offsets':[0,4]"), "type is \"\""},
        {ONE_TENSOR("'dtype':'U8','shape':4,'data_offsets':[0,4]"), "not a list of sizes"},
        {"{" BYTES("a", "-2,-2", "0,4") "}", "not a list of sizes"},
        {"{" BYTES("a", "4.0", "0,4") "}", "not a list of sizes"},
        {"{" BYTES("a", "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,4", "0,4") "}", "17 dimensions"},
        {"{" BYTES("a", "4294967296,4294967296", "0,0") "}", "larger than the limit of 1 TiB"},
        {"{" BYTES("a", "3", "0,4") "}", "offsets 0 and 4, but its place and shape need 0 and 3"},
        {"{" BYTES("a", "4", "-4,0") "}", "offsets -4 and 0"},
        {"{" BYTES("a", "1", "0,1") "," BYTES("b", "2", "2,4") "}", "tensor \"b\" has the offsets"},
        {"{" BYTES("a", "3", "0,3") "," BYTES("b", "2", "2,4") "}", "tensor \"b\" has the offsets"},
        {"{" BYTES("a", "3", "0,3") "}", "take 3 bytes, but it has 4"},
        {"{" BYTES("a", "5", "0,5") "}", "take 5 bytes, but it has 4"},
        {"{" BYTES("", "4", "0,4") "}", "cannot be named \"\""},
        {"{" BYTES("\\u001b[2J", "4", "0,4") "}", "a tensor's name"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        REFUSED(read_padded(cases[i][0], 0, 4), cases[i][1]);
}

static void other_files_are_refused(void)
{
    REFUSED(read_file("", 0, 0), "not a safetensors file");
    REFUSED(read_file("\2\0\0\0\0\0\0", 7, 0), "cut short");
    REFUSED(read_file("\2\0\0\0\0\0\0\0{", 9, 0), "cut short");
    REFUSED(read_file("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF", 8, 64), "not a safetensors file");
    REFUSED(read_file("PK\3\4\0\0\b\b", 8, 4096), "not a safetensors file");
    const int directory = open("/", O_RDONLY);
    REFUSED(safetensors_read_header(directory, &layout, &data_offset, &error),
            "not a regular file");
    close(directory);
}

static void a_part_must_match_the_whole(void)
{
    static const struct {
        const char *name;
        const char *type;
        uint64_t shape[3];
        size_t dimensions;
        const char *words;
    } cases[] = {
        {"W", "F32", {2, 3}, 2, "the model has no tensor \"W\""},
        {"w", "I32", {2, 3}, 2, "tensor \"w\" has type I32, but the model's has F32"},
        {"w", "F32", {3, 2}, 2, "tensor \"w\" has shape [3, 2], but the model's has [2, 3]"},
        {"w", "F32", {2, 3, 1}, 3, "has shape [2, 3, 1]"},
        {"w", "F32", {2}, 1, "has shape [2]"},
    };
    renew(2, "");
    REQUIRE(layout_add(&layout, "w", "F32", (uint64_t[]){2, 3}, 2, NULL) == MUSTER_OK);
    REFUSED(layout_add(&layout, "w", "F32", NULL, 0, &error), "\"w\" is there twice");
    REFUSED(layout_add(&layout, "__metadata__", "F32", NULL, 0, &error), "cannot be named");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct layout part;
        REQUIRE(layout_init(&part, 1, "", NULL) == MUSTER_OK);
        REQUIRE(layout_add(&part, cases[i].name, cases[i].type, cases[i].shape, cases[i].dimensions,
                           NULL) == MUSTER_OK);
        REFUSED(layout_check_part(&layout, &part, &error), cases[i].words);
        layout_fini(&part);
    }
}

/* Uses the names and shapes that take the most room in a header. */
static void the_largest_layout_can_be_stored_and_read(void)
{
    static char metadata[LIMIT_MODEL_METADATA_BYTES + 2];
    struct layout refused;
    snprintf(metadata, sizeof metadata, "{\"a\":\"%0*d\"}", LIMIT_MODEL_METADATA_BYTES - 7, 0);
    REFUSED(layout_init(&refused, 1, metadata, &error), "metadata is longer than the limit");
    REFUSED(layout_init(&refused, LIMIT_TENSORS + 1, "", &error), "4097 tensors are more");
    snprintf(metadata, sizeof metadata, "{\"a\":\"%0*d\"}", LIMIT_MODEL_METADATA_BYTES - 8, 0);
    renew(LIMIT_TENSORS, metadata);

    uint64_t shape[LIMIT_DIMENSIONS] = {0};
    for (size_t i = 1; i < LIMIT_DIMENSIONS; i++)
        shape[i] = LIMIT_MODEL_BYTES;
    char name[LIMIT_TENSOR_NAME_BYTES + 2] = "";
    memset(name, '"', LIMIT_TENSOR_NAME_BYTES + 1);
    REFUSED(layout_add(&layout, name, "U8", NULL, 0, &error), "a tensor's name");
    REFUSED(layout_add(&layout, "all", "F64", (uint64_t[]){LIMIT_MODEL_BYTES / 8 + 1}, 1, &error),
            "limit of 1 TiB");
    REQUIRE(layout_add(&layout, "all", "U8", &shape[1], 1, NULL) == MUSTER_OK);
    REFUSED(layout_add(&layout, "more", "U8", NULL, 0, &error), "tensor \"more\": its shape makes");
    for (int i = 1; i < LIMIT_TENSORS; i++) {
        snprintf(name + LIMIT_TENSOR_NAME_BYTES - 4, 5, "%04d", i);
        REQUIRE(layout_add(&layout, name, "BF16", shape, LIMIT_DIMENSIONS, NULL) == MUSTER_OK);
    }
    check_round_trip();
    CHECK(read_padded("{}", LIMIT_MODEL_HEADER_BYTES, 0) == MUSTER_OK);
    REFUSED(read_padded("{}", LIMIT_MODEL_HEADER_BYTES + 1, 0), "larger than the limit of 4194304");
}

static void only_a_map_of_texts_is_written_as_metadata(void)
{
    static const char *const cases[] = {"text", "[]", "{\"a\":1}"};
    struct buffer header = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        renew(0, cases[i]);
        REFUSED(safetensors_write_header(&layout, &header, &error), "the metadata is not");
    }
    CHECK_NUMBER(buffer_size(&header), 0);
}

UNIT_MAIN(CASE(tensors_come_in_the_order_of_their_data), CASE(every_type_has_its_size),
          CASE(a_bad_header_is_refused_with_its_fault), CASE(other_files_are_refused),
          CASE(a_part_must_match_the_whole), CASE(the_largest_layout_can_be_stored_and_read),
          CASE(only_a_map_of_texts_is_written_as_metadata))
