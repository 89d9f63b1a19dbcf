#include "client/cli/commands.h"
