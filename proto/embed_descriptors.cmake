# Writes the descriptor set in INPUT as the C array that proto/standard.h declares.
file(READ ${INPUT} digits HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
file(WRITE ${OUTPUT} "#include \"proto/standard.h\"
const uint8_t descriptor_set[] = {${bytes}};
const size_t descriptor_set_size = sizeof descriptor_set;
")
