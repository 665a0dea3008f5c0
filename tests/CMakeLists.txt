find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# Makes the test program NAME_test of the folder tests/NAME. Further arguments are what it links.
function(convmill_tests name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE .)
  target_compile_definitions(${name}_test PRIVATE CONVMILL_ROOT="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_test PRIVATE GTest::gmock_main rapidcheck ${ARGN})
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()

convmill_tests(support convmill_support)
convmill_tests(graph convmill_graph)
convmill_tests(import convmill_import)

enable_language(C)
file(GLOB gemsim_sources CONFIGURE_DEPENDS ../sim/gemmini/*.c)
add_library(gemsim STATIC ${gemsim_sources})
target_include_directories(gemsim SYSTEM INTERFACE ../sim/gemmini)
convmill_tests(sim gemsim nlohmann_json::nlohmann_json)
