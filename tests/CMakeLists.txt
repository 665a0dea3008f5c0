find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
convmill_add_precompiled(test_headers HEADERS <gmock/gmock.h> <rapidcheck.h> LIBRARIES GTest::gmock rapidcheck)

# Makes the test program NAME_test of the folder tests/NAME. Further arguments are what it links.
function(convmill_tests name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX /graph/networks.cpp$)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE .)
  target_compile_definitions(${name}_test PRIVATE CONVMILL_ROOT="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_test PRIVATE GTest::gmock_main rapidcheck ${ARGN})
  target_compile_options(${name}_test PRIVATE $<$<CONFIG:Release>:-O1>)
  convmill_group_by_folder(${name}_test)
  convmill_use_precompiled(${name}_test test_headers)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()

add_library(test_networks STATIC graph/networks.cpp)
target_include_directories(test_networks PUBLIC .)
target_link_libraries(test_networks PUBLIC convmill_graph)

convmill_tests(support convmill_support)
convmill_tests(graph test_networks)
convmill_tests(import convmill_import)

enable_language(C)
file(GLOB gemsim_sources CONFIGURE_DEPENDS ../sim/gemmini/*.c)
add_library(gemsim STATIC ${gemsim_sources})
target_include_directories(gemsim SYSTEM INTERFACE ../sim/gemmini)
convmill_tests(sim gemsim nlohmann_json::nlohmann_json)
convmill_tests(ir convmill_ir)
convmill_tests(schedule convmill_schedule)
convmill_tests(lower test_networks convmill_lower)
convmill_tests(targets test_networks convmill_driver ${CMAKE_DL_LIBS})
set_tests_properties(targets PROPERTIES COST 1000)  # the longest starts first
convmill_tests(driver test_networks convmill_driver)
convmill_tests(cli convmill_import)
target_compile_definitions(cli_test PRIVATE CONVMILL_COMMAND="$<TARGET_FILE:convmill>")
add_dependencies(cli_test convmill)
convmill_tests(cudasim convmill_driver)
convmill_tests(faults test_networks convmill_driver)
convmill_tests(fuzz convmill_import convmill_ir)

# `./dev test` puts CUTLASS and onnx in the build's venv. A test that lacks what it needs is reported as skipped.
find_program(CONVMILL_PYTHON python3 HINTS ${PROJECT_BINARY_DIR}/venv/bin NO_CACHE REQUIRED)
add_test(NAME bundle COMMAND ${CONVMILL_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/bundle/bundle_test.py ${PROJECT_BINARY_DIR})

find_package(CUDAToolkit QUIET)
file(GLOB CUTLASS_INCLUDE_DIR ${PROJECT_BINARY_DIR}/venv/lib/*/site-packages/cutlass_library/source/include)
if(CUDAToolkit_FOUND AND CUTLASS_INCLUDE_DIR)
  add_executable(cute_test cute/layouts_test.cu)
  set_source_files_properties(cute/layouts_test.cu PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++;-O0;-w")
  target_include_directories(cute_test SYSTEM PRIVATE ../sim ${CUTLASS_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS}
    ${CUDAToolkit_INCLUDE_DIRS}/cccl)
  target_link_libraries(cute_test PRIVATE GTest::gtest_main)
  add_test(NAME cute COMMAND cute_test)
else()
  add_test(NAME cute COMMAND ${CMAKE_COMMAND} -E echo "skipped: it needs the CUDA toolkit and CUTLASS")
  set_tests_properties(cute PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endif()

add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/install_test.sh ${PROJECT_BINARY_DIR})

add_executable(conv2d_example ../examples/conv2d/main.cpp)
target_link_libraries(conv2d_example PRIVATE convmill_api_emulator)
convmill_tests(api convmill_api_emulator)
target_compile_definitions(api_test PRIVATE CONVMILL_EXAMPLE="$<TARGET_FILE:conv2d_example>")
add_dependencies(api_test conv2d_example)
convmill_tests(cortex_m test_networks convmill_driver)
add_executable(cmsis_nn_bench ../bench/cmsis_nn.cpp)
target_link_libraries(cmsis_nn_bench PRIVATE convmill_driver)
target_compile_definitions(cortex_m_test PRIVATE CONVMILL_CMSIS_BENCH="$<TARGET_FILE:cmsis_nn_bench>")
add_dependencies(cortex_m_test cmsis_nn_bench)
add_test(NAME firmware COMMAND make -C ${PROJECT_SOURCE_DIR}/examples/firmware run CONVMILL=$<TARGET_FILE:convmill>
  OUT=${PROJECT_BINARY_DIR}/firmware)
set_tests_properties(firmware PROPERTIES PASS_REGULAR_EXPRESSION "square, saw a square.*cross, saw a cross.* [1-9][0-9]* ticks")

add_executable(extend_example ../examples/extend/vec4.cpp)
target_link_libraries(extend_example PRIVATE convmill_driver)

# Makes a test of the Python tests in the folder tests/NAME.
function(convmill_pytest test name)
  add_test(NAME ${test} COMMAND ${CONVMILL_PYTHON} -B -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${name})
  set_tests_properties(${test} PROPERTIES
    ENVIRONMENT "CONVMILL=$<TARGET_FILE:convmill>;PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endfunction()

if(CONVMILL_PYTHON_MODULE)
  convmill_pytest(python python)
  convmill_pytest(interactive cli)
  convmill_pytest(docs docs)

  # A seeded slice of what `./dev oracles` compares with LiteRT and ONNX Runtime.
  set(oracles ${CMAKE_CURRENT_SOURCE_DIR}/oracles)
  add_test(NAME litert COMMAND ${CONVMILL_PYTHON} -B ${oracles}/against_litert.py)
  add_test(NAME onnxruntime COMMAND ${CONVMILL_PYTHON} -B ${oracles}/against_onnxruntime.py)
  set_tests_properties(litert onnxruntime PROPERTIES ENVIRONMENT "CONVMILL=$<TARGET_FILE:convmill>;TARGET=c")
  add_test(NAME random_graphs COMMAND ${CONVMILL_PYTHON} -B ${oracles}/random_graphs.py --convmill $<TARGET_FILE:convmill> --seed 1
    --count 12 --targets c,native,cortex-m4,cortex-m55,arm64-dotprod,gemmini)
endif()
