/* The cryptography and the noise of federated learning, against published vectors and
 * definitions. */
#include <math.h>
#include <openssl/crypto.h>
#include <string.h>

#include "common/federated/gaussian.h"
#include "common/federated/masks.h"
#include "common/federated/shamir.h"
#include "tests/support/unit.h"

/* Decodes hexadecimal into a buffer that lasts for eight more calls. */
static struct bytes hex(const char *text)
{
    static uint8_t slots[8][160];
    static size_t next;
    uint8_t *slot = slots[next++ % COUNT_OF(slots)];
    size_t size = 0;
    REQUIRE(OPENSSL_hexstr2buf_ex(slot, sizeof slots[0], &size, text, '\0') == 1);
    return (struct bytes){slot, size};
}

static bool is(const uint8_t *found, const char *text)
{
    const struct bytes expected = hex(text);
    return memcmp(found, expected.data, expected.size) == 0;
}

static void x25519_as_in_rfc_7748(void)
{
    const char *alice = "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a";
    const char *bob = "de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f";
    uint8_t out[SECRET_BYTES];
    CHECK(key_make_public(hex(alice).data, out) &&
          is(out, "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"));
    CHECK(key_agree(hex(alice).data, hex(bob).data, out) &&
          is(out, "4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742"));
    CHECK(!key_agree(hex(alice).data, (uint8_t[SECRET_BYTES]){0}, out));
    CHECK(!key_agree(hex(alice).data, (uint8_t[SECRET_BYTES]){1}, out));
}

static void hkdf_as_in_rfc_5869(void)
{
    uint8_t out[42];
    CHECK(key_derive(hex("000102030405060708090a0b0c"),
                     hex("0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b"),
                     hex("f0f1f2f3f4f5f6f7f8f9"), out, sizeof out));
    CHECK(is(out, "3cb25f25faacd57a90434f64d0362f2a2d2d0a90cf1a5a4c5db02d56ecc4c5bf"
                  "34007208d5b887185865"));
}

static void chacha20_poly1305_as_in_rfc_8439(void)
{
    static const char words[] = "Ladies and Gentlemen of the class of '99: If I could offer you "
                                "only one tip for the future, sunscreen would be it.";
    struct seal seal = {.nonce = {7, 0, 0, 0, 0x40, 0x41, 0x42, 0x43, 0x44, 0x45, 0x46, 0x47}};
    for (size_t i = 0; i < SECRET_BYTES; i++)
        seal.key[i] = (uint8_t)(0x80 + i);
    const struct bytes context = hex("50515253c0c1c2c3c4c5c6c7");
    uint8_t sealed[sizeof words - 1 + TAG_BYTES];
    const struct bytes whole = {sealed, sizeof sealed};
    uint8_t opened[sizeof words] = {0};
    REQUIRE(seal_close(&seal, context, (struct bytes){words, sizeof words - 1}, sealed));
    CHECK(is(sealed, "d31a8d34648e60db7b86afbc53ef7ec2a4aded51296e08fea9e2b5a736ee62d6"));
    CHECK(is(sealed + sizeof words - 1, "1ae10b594f09e26a7e902ecbd0600691"));
    CHECK(seal_open(&seal, context, whole, opened) && strcmp((char *)opened, words) == 0);
    CHECK(!seal_open(&seal, hex("50"), whole, opened));
    CHECK(!seal_open(&seal, context, (struct bytes){sealed, TAG_BYTES - 1}, opened));
    for (size_t i = 0; i < sizeof sealed; i++) {
        sealed[i] ^= 1;
        CHECK(!seal_open(&seal, context, whole, opened));
        sealed[i] ^= 1;
    }
}

/* This is the RFC's second vector, whose text is the bytes 0 to 31. */
static void aes_counter_mode_as_in_rfc_3686(void)
{
    EVP_CIPHER_CTX *stream =
        keystream_new(hex("7e24067817fae0d743d6ce1f32539163006cb6dbc0543b59da48d90b00000001").data);
    uint8_t out[32];
    REQUIRE(stream != NULL && keystream_read(stream, out, 5) &&
            keystream_read(stream, out + 5, sizeof out - 5));
    for (size_t i = 0; i < sizeof out; i++)
        out[i] ^= (uint8_t)i;
    CHECK(is(out, "5104a106168a72d9790d41ee8edad388eb2e1efc46da57c8fce630df9141be28"));
    EVP_CIPHER_CTX_free(stream);
}

static void the_field_is_that_of_fips_197(void)
{
    uint8_t product[SECRET_BYTES] = {0};
    shamir_add(product, (uint8_t[SECRET_BYTES]){0x83, 0x13}, 0x57);
    CHECK(is(product, "c1fe00"));
}

static bool gives(const uint8_t *secret, const struct share *shares, const uint8_t *holders,
                  size_t count)
{
    uint8_t weights[LIMIT_MASKED_CLIENTS];
    uint8_t found[SECRET_BYTES] = {0};
    shamir_weigh(holders, count, weights);
    for (size_t i = 0; i < count; i++)
        shamir_add(found, shares[holders[i]].bytes, weights[i]);
    return memcmp(found, secret, SECRET_BYTES) == 0;
}

static void any_threshold_of_shares_gives_the_secret_and_fewer_do_not(void)
{
    static const size_t sizes[][2] = {{2, 2}, {2, 3}, {7, 10}, {128, 255}, {255, 255}};
    const uint8_t secret[SECRET_BYTES] = "thirty-one bytes of some secret";
    uint64_t seed = 1;
    for (size_t k = 0; k < COUNT_OF(sizes); k++) {
        const size_t threshold = sizes[k][0];
        const size_t count = sizes[k][1];
        struct share shares[LIMIT_MASKED_CLIENTS];
        uint8_t holders[LIMIT_MASKED_CLIENTS] = {0};
        REQUIRE(shamir_split(secret, threshold, count, shares));
        for (size_t i = 0; i < count; i++) {
            const uint32_t other = unit_random(&seed, (uint32_t)i + 1);
            holders[i] = holders[other];
            holders[other] = (uint8_t)i;
            CHECK(memcmp(shares[i].bytes, secret, SECRET_BYTES) != 0);
        }
        CHECK(gives(secret, shares, holders, threshold));
        CHECK(gives(secret, shares, holders + count - threshold, threshold));
        CHECK(!gives(secret, shares, holders, threshold - 1));
    }
}

/* 16,384 bytes miss some value by chance once in 10^25. */
static void a_share_takes_every_value_whatever_the_secret(void)
{
    const uint8_t secret[SECRET_BYTES] = {0};
    bool is_seen[256] = {0};
    for (int i = 0; i < 512; i++) {
        struct share shares[3];
        REQUIRE(shamir_split(secret, 2, 3, shares));
        CHECK(memcmp(shares[2].bytes, shares[2].bytes + 1, SECRET_BYTES - 1) != 0);
        for (size_t k = 0; k < SECRET_BYTES; k++)
            is_seen[shares[2].bytes[k]] = true;
    }
    CHECK(memchr(is_seen, false, sizeof is_seen) == NULL);
}

static void a_pairs_masks_cancel_only_under_one_roster(void)
{
    static const uint8_t secrets[2][SECRET_BYTES] = {{8}, {16}};
    static const uint8_t rosters[2][SECRET_BYTES] = {{1}, {2}};
    static const uint64_t zeros[2 * KEYSTREAM_BLOCK_BYTES / sizeof(uint64_t) + 3];
    static uint64_t words[COUNT_OF(zeros)];
    uint8_t keys[2][SECRET_BYTES];
    REQUIRE(key_make_public(secrets[0], keys[0]) && key_make_public(secrets[1], keys[1]));
    for (size_t trial = 0; trial < 4; trial++) {
        const size_t word_bytes = trial % 2 == 0 ? 4 : 8;
        const struct masked to = {words, 2, words + 2, (sizeof words - 16) / word_bytes,
                                  word_bytes};
        memset(words, 0, sizeof words);
        struct masks masks = {rosters[0]};
        masks_add_pair(&masks, 3, secrets[0], 254, keys[1]);
        REQUIRE(masks_apply(&masks, &to));
        for (size_t i = 1; i < COUNT_OF(words); i++)
            CHECK(words[i] != 0 && memmem(words, i * sizeof *words, &words[i], 8) == NULL);
        masks.roster = rosters[trial / 2];
        masks_add_pair(&masks, 254, secrets[1], 3, keys[0]);
        REQUIRE(masks_apply(&masks, &to));
        CHECK_NUMBER(memcmp(words, zeros, sizeof words) == 0, trial < 2);
    }
}

static void fields_of_a_transcript_do_not_run_together(void)
{
    uint8_t digests[2][SECRET_BYTES];
    for (size_t i = 0; i < 2; i++) {
        struct transcript transcript = {0};
        transcript_add_text(&transcript, i == 0 ? "ab" : "a");
        transcript_add_text(&transcript, i == 0 ? "c" : "bc");
        REQUIRE(transcript_end(&transcript, digests[i]));
    }
    CHECK(memcmp(digests[0], digests[1], SECRET_BYTES) != 0);
}

/* Computes delta from its definition: the area by which N(mu, 1) exceeds e^epsilon times N(0,
 * 1). */
static double integrate_delta(double mu, double epsilon)
{
    const double crossing = epsilon / mu - mu / 2;
    const double step = 2e-4;
    double area = 0;
    for (int i = 0; i < 60000; i++) {
        const double beyond = (i + 0.5) * step;
        area += exp(-pow(crossing + beyond, 2) / 2) * -expm1(-mu * beyond);
    }
    return area * step / sqrt(2 * M_PI);
}

static void noise_is_calibrated_over_the_whole_range(void)
{
    static const double epsilons[] = {0.001, 0.1, 1, 8, 1000};
    static const double deltas[] = {1e-18, 1e-5, 0.5};
    for (size_t i = 0; i < COUNT_OF(epsilons); i++) {
        for (size_t k = 0; k < COUNT_OF(deltas); k++) {
            const double mu = gaussian_mu(epsilons[i], deltas[k]);
            CHECK(fabs(integrate_delta(mu, epsilons[i]) / deltas[k] - 1) < 1e-5);
            CHECK(fabs(gaussian_epsilon(mu, deltas[k]) / epsilons[i] - 1) < 1e-9);
        }
    }
    CHECK(fabs(gaussian_epsilon(gaussian_mu(1e6, 1e-18), 1e-18) / 1e6 - 1) < 1e-9);
    CHECK(gaussian_epsilon(0, 1e-5) == 0);
}

UNIT_MAIN(CASE(x25519_as_in_rfc_7748), CASE(hkdf_as_in_rfc_5869),
          CASE(chacha20_poly1305_as_in_rfc_8439), CASE(aes_counter_mode_as_in_rfc_3686),
          CASE(the_field_is_that_of_fips_197),
          CASE(any_threshold_of_shares_gives_the_secret_and_fewer_do_not),
          CASE(a_share_takes_every_value_whatever_the_secret),
          CASE(a_pairs_masks_cancel_only_under_one_roster),
          CASE(fields_of_a_transcript_do_not_run_together),
          CASE(noise_is_calibrated_over_the_whole_range))
