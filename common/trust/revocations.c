#include "common/trust/revocations.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/pki/pem.h"

/* A list from an intermediate that ca.crt does not hold cannot be checked. That is safe, since a
 * list can only shut callers out. */
static bool is_forged(X509_CRL *list, STACK_OF(X509) * authorities)
{
    bool has_issuer = false;
    bool is_signed = false;
    for (int i = 0; !is_signed && i < sk_X509_num(authorities); i++) {
        const X509 *authority = sk_X509_value(authorities, i);
        if (X509_NAME_cmp(X509_get_subject_name(authority), X509_CRL_get_issuer(list)) == 0) {
            has_issuer = true;
            is_signed = X509_CRL_verify(list, X509_get0_pubkey(authority)) == 1;
        }
    }
    ERR_clear_error();
    return has_issuer && !is_signed;
}

bool revocations_add(struct revocations *revocations, const char *certificate_id)
{
    const size_t count = revocations->count;
    /* The array is full whenever its count is a power of two. */
    if ((count & (count - 1)) == 0) {
        void *ids = reallocarray(revocations->ids, MAX(2 * count, 1), sizeof *revocations->ids);
        if (ids == NULL)
            return false;
        revocations->ids = ids;
    }
    TEXT_COPY(revocations->ids[count], certificate_id);
    revocations->count++;
    return true;
}

static bool add_list(struct revocations *revocations, X509_CRL *list)
{
    STACK_OF(X509_REVOKED) *entries = X509_CRL_get_REVOKED(list);
    for (int i = 0; i < sk_X509_REVOKED_num(entries); i++) {
        char id[CERTIFICATE_ID_DIGITS + 1];
        if (!certificate_id(X509_CRL_get_issuer(list),
                            X509_REVOKED_get0_serialNumber(sk_X509_REVOKED_value(entries, i)),
                            id) ||
            !revocations_add(revocations, id))
            return false;
    }
    return true;
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b);
}

void revocations_sort(struct revocations *revocations)
{
    if (revocations->count > 0)
        qsort(revocations->ids, revocations->count, sizeof *revocations->ids, compare_ids);
    size_t count = MIN(revocations->count, 1);
    for (size_t i = 1; i < revocations->count; i++) {
        if (strcmp(revocations->ids[i], revocations->ids[count - 1]) != 0)
            memmove(revocations->ids[count++], revocations->ids[i], sizeof *revocations->ids);
    }
    revocations->count = count;
}

muster_status revocations_load(const char *path, STACK_OF(X509) * authorities,
                               struct revocations *out, muster_error *error)
{
    *out = (struct revocations){0};
    STACK_OF(X509_CRL) *lists = NULL;
    muster_status status = pem_read_revocation_lists(path, &lists, error);
    if (status == MUSTER_NOT_FOUND)
        return MUSTER_OK;
    for (int i = 0; status == MUSTER_OK && i < sk_X509_CRL_num(lists); i++) {
        if (is_forged(sk_X509_CRL_value(lists, i), authorities))
            status = error_set(error, MUSTER_INVALID_ARGUMENT,
                               "list %d in %s is not signed by the authority that it names; if "
                               "that has left ca.crt, remove its list too",
                               i + 1, path);
        else if (!add_list(out, sk_X509_CRL_value(lists, i)))
            status = error_no_memory(error);
    }
    out->lists = lists;
    if (status != MUSTER_OK)
        revocations_fini(out);
    revocations_sort(out);
    return status;
}

/* Compares lists by their numbers, since two may be made in one second, or else by their dates. */
static bool is_newer(const X509_CRL *list, const X509_CRL *other)
{
    ASN1_INTEGER *number = X509_CRL_get_ext_d2i(list, NID_crl_number, NULL, NULL);
    ASN1_INTEGER *other_number = X509_CRL_get_ext_d2i(other, NID_crl_number, NULL, NULL);
    const int order =
        number != NULL && other_number != NULL
            ? ASN1_INTEGER_cmp(number, other_number)
            : ASN1_TIME_compare(X509_CRL_get0_lastUpdate(list), X509_CRL_get0_lastUpdate(other));
    ASN1_INTEGER_free(number);
    ASN1_INTEGER_free(other_number);
    return order > 0;
}

/* Whether `lists` has the same list as `earlier`, or a newer one from its authority. A delta list
 * only adds to another list, so it replaces none. */
static bool is_replaced(const X509_CRL *earlier, STACK_OF(X509_CRL) * lists)
{
    for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
        const X509_CRL *list = sk_X509_CRL_value(lists, i);
        if (X509_CRL_cmp(list, earlier) == 0 &&
            (X509_CRL_match(list, earlier) == 0 ||
             (is_newer(list, earlier) && X509_CRL_get_ext_by_NID(list, NID_delta_crl, -1) < 0)))
            return true;
    }
    return false;
}

muster_status revocations_keep(struct revocations *revocations, STACK_OF(X509_CRL) * earlier,
                               STACK_OF(X509) * authorities, muster_error *error)
{
    if (revocations->lists == NULL && (revocations->lists = sk_X509_CRL_new_null()) == NULL)
        return error_no_memory(error);
    bool is_whole = true;
    for (int i = 0; is_whole && i < sk_X509_CRL_num(earlier); i++) {
        X509_CRL *list = sk_X509_CRL_value(earlier, i);
        if (is_replaced(list, revocations->lists) || is_forged(list, authorities))
            continue;
        is_whole = add_list(revocations, list) && sk_X509_CRL_push(revocations->lists, list) > 0 &&
                   X509_CRL_up_ref(list);
        revocations->kept_count++;
    }
    revocations_sort(revocations);
    return is_whole ? MUSTER_OK : error_no_memory(error);
}

muster_status revocations_print(const struct revocations *revocations, struct buffer *to,
                                muster_error *error)
{
    bool is_whole = true;
    for (int i = 0; is_whole && i < sk_X509_CRL_num(revocations->lists); i++) {
        BIO *pem = BIO_new(BIO_s_mem());
        is_whole =
            pem != NULL && PEM_write_bio_X509_CRL(pem, sk_X509_CRL_value(revocations->lists, i));
        char *text = NULL;
        const size_t size = is_whole ? (size_t)BIO_get_mem_data(pem, &text) : 0;
        if (is_whole && buffer_size(to) + size <= LIMIT_PEM_FILE_BYTES)
            is_whole = buffer_append(to, text, size);
        BIO_free(pem);
    }
    return is_whole ? MUSTER_OK : error_no_memory(error);
}

void revocations_fini(struct revocations *revocations)
{
    sk_X509_CRL_pop_free(revocations->lists, X509_CRL_free);
    free(revocations->ids);
    *revocations = (struct revocations){0};
}

bool revocations_has_id(const struct revocations *revocations, const char *certificate_id)
{
    return revocations->count > 0 && bsearch(certificate_id, revocations->ids, revocations->count,
                                             sizeof *revocations->ids, compare_ids) != NULL;
}

bool revocations_has(const struct revocations *revocations, const X509 *certificate)
{
    char id[CERTIFICATE_ID_DIGITS + 1];
    /* A certificate whose id cannot be computed counts as revoked. */
    return revocations->count > 0 && (!certificate_id(X509_get_issuer_name(certificate),
                                                      X509_get0_serialNumber(certificate), id) ||
                                      revocations_has_id(revocations, id));
}

X509 *revocations_find(const struct revocations *revocations, STACK_OF(X509) * chain)
{
    for (int i = 0; i < sk_X509_num(chain); i++) {
        if (revocations_has(revocations, sk_X509_value(chain, i)))
            return sk_X509_value(chain, i);
    }
    return NULL;
}
