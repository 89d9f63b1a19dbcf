/* The Gaussian mechanism of differential privacy, by the analytic method of Balle and Wang (2018).
 *
 * Its strength is one number, mu: the sensitivity over the noise's standard deviation. Several such
 * mechanisms together are exactly one, whose mu squared is the sum of theirs (Dong, Roth and Su,
 * "Gaussian Differential Privacy", 2019). Both solvers err towards privacy. */
#pragma once

#include "common/federated/primitives.h"

/* Returns the largest mu that gives (epsilon, delta)-differential privacy. */
double gaussian_mu(double epsilon, double delta);
/* Returns the smallest epsilon that a mechanism with this mu gives at that delta. */
double gaussian_epsilon(double mu, double delta);

/* Returns a random stream under a fresh key, or NULL. Free it with EVP_CIPHER_CTX_free. */
EVP_CIPHER_CTX *gaussian_source_new(void);

/* Adds independent normal noise to each value. Returns false if the stream fails. */
bool gaussian_add(EVP_CIPHER_CTX *source, double deviation, double *values, uint64_t count);
