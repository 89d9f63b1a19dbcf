/* A federated server's state file. What is read can be written, and that can be read. */
#include "server/federation/core/ledger.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct ledger ledger;
    static struct ledger again;
    muster_error error;
    if (ledger_read(data, size, &ledger, &error) != MUSTER_OK) {
        fuzz_check_error(&error);
        return 0;
    }
    REQUIRE((ledger_latest(&ledger) != NULL) == (ledger.standing.state != INSTANCE_NONE));
    struct buffer text = {0};
    REQUIRE(ledger_write(&ledger, &text, NULL) == MUSTER_OK);
    REQUIRE(ledger_read(buffer_data(&text), buffer_size(&text), &again, NULL) == MUSTER_OK);
    REQUIRE(again.revision == ledger.revision && again.standing.attempt == ledger.standing.attempt);
    REQUIRE(again.kept_count == ledger.kept_count && again.history_count == ledger.history_count);
    REQUIRE(strcmp(again.plan.text, ledger.plan.text) == 0);
    buffer_fini(&text);
    return 0;
}
