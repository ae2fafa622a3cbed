# Writes OUTPUT, a C++ file with a digest of the source. It runs in the project's folder, with `cmake -P`.
# The compiler's Python counts too, since its plans hold for only one version of it.
file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} native/*.cc native/*.h delegate/tercel/*.py)
list(SORT sources)
foreach(source IN LISTS sources)
  file(SHA256 ${source} digest)
  string(APPEND all "${source} ${digest}\n")
endforeach()
string(SHA256 digest "${all}")
file(WRITE ${OUTPUT} "namespace tercel {\nextern const char kSourceDigest[] = \"${digest}\";\n}\n")
