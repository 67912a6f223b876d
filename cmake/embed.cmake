# Script mode: writes OUTPUT, a C++ file whose FUNCTION returns the text of FILES. See convtune_embed.
set(entries "")
foreach(file IN LISTS FILES)
  file(RELATIVE_PATH name ${ROOT} ${file})
  file(READ ${file} text)
  string(APPEND entries "      {\"${name}\", R\"convtune_file(${text})convtune_file\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"base/file_set.h\"

namespace convtune {
const FileSet& ${FUNCTION}() {
  static const FileSet files{
${entries}  };
  return files;
}
}  // namespace convtune
")
