#include "common/federated/gaussian.h"

#include <math.h>
#include <openssl/crypto.h>

#include "common/base/macros.h"
#include "common/base/random.h"

/* The logarithm of the normal distribution function. Far out in the tail, erfc would underflow. */
static double log_phi(double x)
{
    if (x > -30)
        return log(erfc(-x / M_SQRT2) / 2);
    const double small = 1 / (x * x);
    return -x * x / 2 - log(-x * sqrt(2 * M_PI)) + log1p(small * (small * (3 - 15 * small) - 1));
}

static double delta_of(double mu, double epsilon)
{
    const double near = log_phi(mu / 2 - epsilon / mu);
    return exp(near) * -expm1(epsilon + log_phi(-mu / 2 - epsilon / mu) - near);
}

/* Bisects on a logarithmic scale, between a value that meets the privacy target and one that does
 * not. */
static double solve(double safe, double unsafe, double other, bool is_mu, double delta)
{
    for (int i = 0; i < 64; i++) {
        const double middle = sqrt(safe * unsafe);
        if ((is_mu ? delta_of(middle, other) : delta_of(other, middle)) > delta)
            unsafe = middle;
        else
            safe = middle;
    }
    return safe;
}

double gaussian_mu(double epsilon, double delta)
{
    return solve(epsilon / 1000, 1e6, epsilon, true, delta);
}

double gaussian_epsilon(double mu, double delta)
{
    return mu > 0 ? solve(mu * (mu / 2 + 100), 1e-12, mu, false, delta) : 0;
}

EVP_CIPHER_CTX *gaussian_source_new(void)
{
    uint8_t seed[SECRET_BYTES];
    EVP_CIPHER_CTX *source = random_fill(seed, sizeof seed) ? keystream_new(seed) : NULL;
    OPENSSL_cleanse(seed, sizeof seed);
    return source;
}

/* Box and Muller's transform. The radius is drawn from 64 random bits, so the tails reach 9.4
 * deviations. */
bool gaussian_add(EVP_CIPHER_CTX *source, double deviation, double *values, uint64_t count)
{
    uint64_t draws[KEYSTREAM_BLOCK_BYTES / sizeof(uint64_t)];
    bool has_worked = true;
    for (uint64_t done = 0; has_worked && done < count; done += COUNT_OF(draws)) {
        const size_t size = (size_t)MIN(count - done, COUNT_OF(draws));
        has_worked = keystream_read(source, draws, (size + size % 2) * sizeof *draws);
        for (size_t i = 0; has_worked && i < size; i += 2) {
            const double radius = deviation * sqrt(-2 * log(((double)draws[i] + 1) * 0x1p-64));
            const double angle = 2 * M_PI * (double)draws[i + 1] * 0x1p-64;
            values[done + i] += radius * cos(angle);
            if (i + 1 < size)
                values[done + i + 1] += radius * sin(angle);
        }
    }
    OPENSSL_cleanse(draws, sizeof draws);
    return has_worked;
}
