# protoc-c 1.4 names a struct member after each method, and `register` is a keyword.
foreach(header IN LISTS HEADERS)
  file(READ ${header} text)
  string(REPLACE "(*register)" "(*register_)" text "${text}")
  file(WRITE ${header} "${text}")
endforeach()
