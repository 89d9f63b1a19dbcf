/* Only the Python package can put PyTorch's Gloo groups on Muster's links. In a Python that has
 * PyTorch but does not load the package, a script would use the real Gloo without a word. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Whether the program's name is that of a Python interpreter. */
bool python_check_is_interpreter(const char *program);

/* Asks the interpreter, which runs with that signal mask. False if it gives no answer in 10 s. */
bool python_check_would_use_real_gloo(const char *interpreter, const sigset_t *mask);
