#include "common/federated/primitives.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/kdf.h>
#include <string.h>

static bool clear_errors_unless(bool has_worked)
{
    if (!has_worked)
        ERR_clear_error();
    return has_worked;
}

bool key_make_public(const uint8_t secret[SECRET_BYTES], uint8_t out[SECRET_BYTES])
{
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, secret, SECRET_BYTES);
    const bool is_made =
        key != NULL && EVP_PKEY_get_raw_public_key(key, out, &(size_t){SECRET_BYTES}) == 1;
    EVP_PKEY_free(key);
    return clear_errors_unless(is_made);
}

bool key_agree(const uint8_t secret[SECRET_BYTES], const uint8_t other[SECRET_BYTES],
               uint8_t out[SECRET_BYTES])
{
    EVP_PKEY *own = EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, secret, SECRET_BYTES);
    EVP_PKEY *peer = EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, other, SECRET_BYTES);
    EVP_PKEY_CTX *context = own != NULL && peer != NULL ? EVP_PKEY_CTX_new(own, NULL) : NULL;
    const bool is_agreed = context != NULL && EVP_PKEY_derive_init(context) == 1 &&
                           EVP_PKEY_derive_set_peer(context, peer) == 1 &&
                           EVP_PKEY_derive(context, out, &(size_t){SECRET_BYTES}) == 1;
    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(peer);
    EVP_PKEY_free(own);
    return clear_errors_unless(is_agreed);
}

bool key_derive(struct bytes salt, struct bytes material, struct bytes info, uint8_t *out,
                size_t size)
{
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_SALT, (void *)salt.data, salt.size),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)material.data, material.size),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, (void *)info.data, info.size),
        OSSL_PARAM_construct_end(),
    };
    EVP_KDF *function = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
    EVP_KDF_CTX *context = function != NULL ? EVP_KDF_CTX_new(function) : NULL;
    const bool is_derived = context != NULL && EVP_KDF_derive(context, out, size, parameters) == 1;
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(function);
    return clear_errors_unless(is_derived);
}

static bool run_seal(const struct seal *seal, bool is_closing, struct bytes context,
                     struct bytes from, uint8_t *to, void *tag)
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int size;
    const bool has_worked =
        cipher != NULL &&
        EVP_CipherInit_ex(cipher, EVP_chacha20_poly1305(), NULL, seal->key, seal->nonce,
                          is_closing) == 1 &&
        (is_closing || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag) == 1) &&
        EVP_CipherUpdate(cipher, NULL, &size, context.data, (int)context.size) == 1 &&
        EVP_CipherUpdate(cipher, to, &size, from.data, (int)from.size) == 1 &&
        EVP_CipherFinal_ex(cipher, to + size, &size) == 1 &&
        (!is_closing || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag) == 1);
    EVP_CIPHER_CTX_free(cipher);
    return clear_errors_unless(has_worked);
}

bool seal_close(const struct seal *seal, struct bytes context, struct bytes text, uint8_t *sealed)
{
    return run_seal(seal, true, context, text, sealed, sealed + text.size);
}

bool seal_open(const struct seal *seal, struct bytes context, struct bytes sealed, uint8_t *text)
{
    const struct bytes body = {sealed.data, sealed.size - TAG_BYTES};
    return sealed.size >= TAG_BYTES &&
           run_seal(seal, false, context, body, text, (uint8_t *)body.data + body.size);
}

EVP_CIPHER_CTX *keystream_new(const uint8_t seed[SECRET_BYTES])
{
    EVP_CIPHER_CTX *stream = EVP_CIPHER_CTX_new();
    if (clear_errors_unless(stream != NULL &&
                            EVP_EncryptInit_ex(stream, EVP_aes_128_ctr(), NULL, seed,
                                               seed + SECRET_BYTES / 2) == 1))
        return stream;
    EVP_CIPHER_CTX_free(stream);
    return NULL;
}

bool keystream_read(EVP_CIPHER_CTX *stream, void *out, size_t size)
{
    static const uint8_t zeros[KEYSTREAM_BLOCK_BYTES];
    return clear_errors_unless(size <= sizeof zeros &&
                               EVP_EncryptUpdate(stream, out, &(int){0}, zeros, (int)size) == 1);
}

void transcript_add(struct transcript *transcript, const void *field, size_t size)
{
    if (transcript->digest == NULL && !transcript->has_failed) {
        transcript->digest = EVP_MD_CTX_new();
        transcript->has_failed = transcript->digest == NULL ||
                                 EVP_DigestInit_ex(transcript->digest, EVP_sha256(), NULL) != 1;
    }
    const uint64_t prefix = size;
    transcript->has_failed = transcript->has_failed ||
                             EVP_DigestUpdate(transcript->digest, &prefix, sizeof prefix) != 1 ||
                             EVP_DigestUpdate(transcript->digest, field, size) != 1;
}

void transcript_add_text(struct transcript *transcript, const char *text)
{
    transcript_add(transcript, text, strlen(text));
}

void transcript_add_number(struct transcript *transcript, uint64_t number)
{
    transcript_add(transcript, &number, sizeof number);
}

bool transcript_end(struct transcript *transcript, uint8_t out[SECRET_BYTES])
{
    const bool is_whole = transcript->digest != NULL && !transcript->has_failed &&
                          EVP_DigestFinal_ex(transcript->digest, out, NULL) == 1;
    EVP_MD_CTX_free(transcript->digest);
    *transcript = (struct transcript){0};
    return clear_errors_unless(is_whole);
}
