/* Tests what `muster doctor` advises for made-up processors and releases of OpenSSL. */
#include "client/cli/doctor/cipher_advice.h"
#include "tests/support/unit.h"

/* CPUID leaf 7. The second has AVX-512 without VAES, and the third VAES without AVX-512. */
#define ICE_LAKE 0x00405f5ef1bf07abULL
#define SKYLAKE 0x00000008d19f4fbbULL
#define ZEN_3 0x0040069c219c97a9ULL

#define CPU_INFO(leaf7) "CPUINFO: OPENSSL_ia32cap=0xfffa32035f8bffff:" leaf7
#define ON_ICE_LAKE CPU_INFO("0x00405f5ef1bf07ab")

static const char *advice(uint64_t features, unsigned major, unsigned minor, const char *cpu_info)
{
    const char *text = cipher_advise(&(struct cipher_facts){features, major, minor, cpu_info});
    return text != NULL ? text : "";
}

static void openssl_3_0_wastes_vaes(void)
{
    CHECK_CONTAINS(advice(ICE_LAKE, 3, 0, ON_ICE_LAKE), "3.0 does not use it; install Muster's");
}

static void later_releases_use_it(void)
{
    CHECK_TEXT(advice(ICE_LAKE, 3, 1, ON_ICE_LAKE), "");
    CHECK_TEXT(advice(ICE_LAKE, 3, 5, ON_ICE_LAKE ":0xbc000410:0x0:0x0"), "");
    CHECK_TEXT(advice(ICE_LAKE, 4, 0, ON_ICE_LAKE), "");
}

static void no_release_helps_other_processors(void)
{
    CHECK_TEXT(advice(SKYLAKE, 3, 0, CPU_INFO("0x8d19f4fbb")), "");
    CHECK_TEXT(advice(ZEN_3, 3, 0, CPU_INFO("0x40069c219c97a9")), "");
    CHECK_TEXT(advice(0, 3, 0, "CPUINFO: OPENSSL_armcap=0xbd"), "");
}

static void a_build_without_assembly_is_named(void)
{
    CHECK_CONTAINS(advice(ICE_LAKE, 3, 5, "CPUINFO: N/A"), "without its assembly code; install");
}

static void a_variable_that_hides_vaes_is_named(void)
{
    const char *masked = CPU_INFO("0x00405d5ef1bf07ab") " env::~0x20000000000";
    CHECK_CONTAINS(advice(ICE_LAKE, 3, 5, masked), "unset that variable");
}

UNIT_MAIN(CASE(openssl_3_0_wastes_vaes), CASE(later_releases_use_it),
          CASE(no_release_helps_other_processors), CASE(a_build_without_assembly_is_named),
          CASE(a_variable_that_hides_vaes_is_named))
