# What `cmake --install` gives: the command, the libraries with their headers, and the CMake package.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

foreach(layer support ir schedule graph lower emit targets api)
  list(APPEND objects $<TARGET_OBJECTS:convmill_${layer}>)
endforeach()
add_library(convmill_gpu STATIC ${objects})
set_target_properties(convmill_gpu PROPERTIES EXPORT_NAME gpu LINKER_LANGUAGE CXX)
target_compile_features(convmill_gpu INTERFACE cxx_std_20)
target_link_libraries(convmill_gpu INTERFACE $<LINK_ONLY:fmt::fmt> ${CMAKE_DL_LIBS})
add_library(convmill_emulator STATIC $<TARGET_OBJECTS:convmill_api_emulator> $<TARGET_OBJECTS:cudasim>)
set_target_properties(convmill_emulator PROPERTIES EXPORT_NAME emulator LINKER_LANGUAGE CXX)
target_link_libraries(convmill_emulator INTERFACE convmill_gpu)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/convmill)
install(TARGETS convmill EXPORT convmill-command)
install(TARGETS convmill_gpu convmill_emulator EXPORT convmill-gpu INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../include/convmill TYPE INCLUDE)
install(EXPORT convmill-command NAMESPACE convmill:: DESTINATION ${package})
install(EXPORT convmill-gpu NAMESPACE convmill:: DESTINATION ${package})
# The command runs on the host, so a cross build may use it too.
write_basic_package_version_file(convmill-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES convmill-config.cmake convmill-flags.cmake ${CMAKE_CURRENT_BINARY_DIR}/convmill-config-version.cmake
  DESTINATION ${package})
