/* Runs a script or a module under Python, as torchrun does. */
#pragma once

#include <stdbool.h>

/* The Python package's `muster` program sets this to its own interpreter. */
#define PACKAGE_PYTHON_VARIABLE "MUSTER_PACKAGE_PYTHON"

/* True for an existing .py file, unless it is given by a path and can be executed as it is. */
bool python_command_is_script(const char *word);

/* Returns the arguments that run `operands` under the interpreter, or NULL if memory ran out. The
 * caller frees the array, whose words are borrowed. */
char **python_command_new(char *const *operands, int operand_count, bool is_module);
