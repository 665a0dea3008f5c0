# A user's cross build, which sets its CPU in several ways. Each program has a model of its own.
cmake_minimum_required(VERSION 3.21)
project(firmware C)
find_package(convmill REQUIRED)

function(add_program name model_target)
  convmill_add_model(${name}_model MODEL model.relay TARGET ${model_target})
  add_executable(${name} main.c)
  target_compile_definitions(${name} PRIVATE HEADER="${name}_model.h" RUN=${name}_model_run)
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE ${ARGN} --specs=nosys.specs)
endfunction()

add_program(softfp cortex-m85 -mcpu=cortex-m55 -mfloat-abi=softfp -Os)
target_link_libraries(softfp PRIVATE softfp_model)

# Both the flags and the model come through an interface library, as in an SDK.
add_program(hard cortex-m4)
add_library(sdk INTERFACE)
add_library(vendor::sdk ALIAS sdk)
target_compile_options(sdk INTERFACE $<$<COMPILE_LANGUAGE:C>:-mcpu=cortex-m7> "SHELL:-mthumb -mfloat-abi=hard")
target_link_options(sdk INTERFACE -mcpu=cortex-m7 -mfloat-abi=hard)
target_link_libraries(sdk INTERFACE hard_model)
target_link_libraries(hard PRIVATE vendor::sdk)

add_program(nodsp cortex-m33+nodsp -march=armv8-m.main -mthumb)
target_link_libraries(nodsp PRIVATE nodsp_model)

add_program(mismatch cortex-m4 -mcpu=cortex-m3)
target_link_libraries(mismatch PRIVATE mismatch_model)

add_program(first cortex-m0 -mcpu=cortex-m4)
add_executable(second main.c)
target_compile_options(second PRIVATE -mcpu=cortex-m0)
target_link_libraries(first PRIVATE first_model)
target_link_libraries(second PRIVATE first_model)
