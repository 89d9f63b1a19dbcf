# Writes the descriptor set in INPUT as a C array, for the reflection service.
file(READ ${INPUT} digits HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
file(WRITE ${OUTPUT} "#include <stddef.h>
#include <stdint.h>
const uint8_t descriptor_set[] = {${bytes}};
const size_t descriptor_set_size = sizeof descriptor_set;
")
