# The install component gpu-bundle: everything that a machine with a GPU needs to check and time the CUDA targets.
add_executable(emulate emulate.cpp)
target_link_libraries(emulate PRIVATE convmill_driver)

set_property(TARGET convmill emulate PROPERTY INSTALL_RPATH "$ORIGIN")
set(in_bundle DESTINATION . COMPONENT gpu-bundle EXCLUDE_FROM_ALL)
install(TARGETS convmill emulate RUNTIME_DEPENDENCY_SET bundle_libraries ${in_bundle})
install(RUNTIME_DEPENDENCY_SET bundle_libraries ${convmill_carried_libraries} ${in_bundle})
install(PROGRAMS run ${in_bundle})
install(FILES bundle.py models.py results.py supervisor.py rival.py time_on_gpu.py time_on_emulator.py probes.cu
  ../networks.py ../conv-layers.csv ${in_bundle})
