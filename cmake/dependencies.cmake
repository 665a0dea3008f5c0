# Finds what every build needs, or names all that is missing with the command that installs it.

# Stops unless the variable `found` is true.
function(convmill_require found what packages)
  if(NOT ${found})
    message(FATAL_ERROR "convmill needs ${what}. On Debian or Ubuntu, install with:\n  sudo apt-get install ${packages}")
  endif()
endfunction()

find_package(CLI11 QUIET)
find_package(fmt QUIET)
find_package(FlatBuffers QUIET NAMES FlatBuffers Flatbuffers flatbuffers)
find_package(nlohmann_json QUIET)
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(minizip QUIET IMPORTED_TARGET minizip)
endif()
find_path(ZLIB_INCLUDE_DIR zlib.h)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
find_path(STB_INCLUDE_DIR stb/stb_image.h)

block()
  foreach(row
      "CLI11_FOUND;CLI11;libcli11-dev"
      "fmt_FOUND;fmt;libfmt-dev"
      "FlatBuffers_FOUND;FlatBuffers;libflatbuffers-dev flatbuffers-compiler"
      "nlohmann_json_FOUND;nlohmann-json;nlohmann-json3-dev"
      "PkgConfig_FOUND;pkg-config;pkgconf"
      "minizip_FOUND;minizip;libminizip-dev"
      "ZLIB_INCLUDE_DIR;zlib;zlib1g-dev"
      "PROTOZERO_INCLUDE_DIR;protozero;libprotozero-dev"
      "STB_INCLUDE_DIR;stb;libstb-dev")
    list(POP_FRONT row found name)
    if(NOT ${found})
      list(APPEND names ${name})
      list(APPEND packages ${row})
    endif()
  endforeach()
  if(names)
    list(JOIN names ", " names)
    list(JOIN packages " " packages)
    convmill_require(FALSE "${names}" "${packages}")
  endif()
endblock()

# For install(RUNTIME_DEPENDENCY_SET): the shared libraries that travel with a wheel or a bundle.
set(convmill_carried_libraries PRE_INCLUDE_REGEXES "^lib(fmt|minizip)" PRE_EXCLUDE_REGEXES ".")
