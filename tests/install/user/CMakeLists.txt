# A user's project. On the host it links two models and the library into one program; in a cross build, one model.
cmake_minimum_required(VERSION 3.21)
project(user C)

if(CMAKE_CROSSCOMPILING)
  find_package(convmill REQUIRED)
  convmill_add_model(shapes MODEL shapes.onnx TARGET cortex-m4)
  return()
endif()

enable_language(CXX)
find_package(convmill 0.1 REQUIRED COMPONENTS gpu)
convmill_add_model(shapes MODEL shapes.onnx)
convmill_add_model(scaled MODEL "scaled model.relay" TARGET c OPTIONS --input-shape x=2)
add_executable(user main.c)
target_link_libraries(user PRIVATE shapes scaled)
add_executable(conv2d conv2d.cpp)
target_link_libraries(conv2d PRIVATE convmill::gpu convmill::emulator)
