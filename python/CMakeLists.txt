# The package is gathered in this folder of the build, where the tests import it. The install component `python` is
# what a wheel holds.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
convmill_require(Python_FOUND "Python's headers" python3-dev)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "convmill needs nanobind. Install it with:\n  ${Python_EXECUTABLE} -m pip install nanobind")
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# From Python 3.12 on, one wheel serves every later version.
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
if(TARGET nanobind-static)
  set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # it is not ours to lint
endif()
convmill_group_by_folder(_core)
target_link_libraries(_core PRIVATE convmill_cli convmill_api_emulator)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY convmill INSTALL_RPATH "$ORIGIN")
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} convmill/*.py* convmill/py.typed)
foreach(file IN LISTS files)
  configure_file(${file} ${file} COPYONLY)
endforeach()

set(in_wheel DESTINATION convmill COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _core RUNTIME_DEPENDENCY_SET wheel_libraries ${in_wheel})
install(RUNTIME_DEPENDENCY_SET wheel_libraries ${convmill_carried_libraries} ${in_wheel})
