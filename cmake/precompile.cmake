# Without optimisation, most of a file's time goes on the standard library, fmt, JSON and GoogleTest. With
# CONVMILL_PRECOMPILE those are parsed once. No header of ours is among them, so a missing #include of ours still shows.

# Makes the precompiled header NAME.
function(convmill_add_precompiled name)
  cmake_parse_arguments(PARSE_ARGV 1 own "" "" "HEADERS;LIBRARIES")
  if(NOT CONVMILL_PRECOMPILE)
    return()
  endif()
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PUBLIC fmt::fmt nlohmann_json::nlohmann_json ${own_LIBRARIES})
  target_precompile_headers(${name} PRIVATE <bits/stdc++.h> <fmt/ranges.h> <nlohmann/json.hpp> ${own_HEADERS})
endfunction()

function(convmill_use_precompiled target name)
  if(CONVMILL_PRECOMPILE)
    target_precompile_headers(${target} REUSE_FROM ${name})
    target_link_libraries(${target} PRIVATE fmt::fmt)
    # A program would otherwise have -fPIE, which does not match.
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
endfunction()
