/* What Muster uses and the wheel's glibc lacks. The compiler reads this before each source file. */
#pragma once

#include <sys/syscall.h>

#define gettid() ((pid_t)syscall(SYS_gettid))
