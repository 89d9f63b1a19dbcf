/* Fuzzes a federated server's state file. Whatever can be decoded must survive being encoded and
 * decoded again. */
#include "server/federation/core/federation_state.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct federation_state state;
    static struct federation_state again;
    muster_error error;
    if (federation_state_decode(data, size, &state, &error) != MUSTER_OK) {
        fuzz_check_error(&error);
        return 0;
    }
    REQUIRE((federation_state_latest(&state) != NULL) == (state.progress.state != INSTANCE_NONE));
    struct buffer text = {0};
    REQUIRE(federation_state_encode(&state, &text, NULL) == MUSTER_OK);
    REQUIRE(federation_state_decode(buffer_data(&text), buffer_size(&text), &again, NULL) ==
            MUSTER_OK);
    REQUIRE(again.revision == state.revision && again.progress.attempt == state.progress.attempt);
    REQUIRE(again.kept_count == state.kept_count && again.history_count == state.history_count);
    REQUIRE(strcmp(again.plan.text, state.plan.text) == 0);
    buffer_fini(&text);
    return 0;
}
