/* Restores the terminal's modes, which a rank that is killed at a prompt leaves changed. */
#pragma once

#include <stdbool.h>
#include <termios.h>

struct terminal {
    bool is_saved;
    struct termios modes;
};

struct terminal terminal_save(void);
void terminal_restore(const struct terminal *terminal, bool has_run_failed);
