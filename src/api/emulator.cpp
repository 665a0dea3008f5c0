#include "cuda/emulator.h"

#include <algorithm>
#include <array>

#include "api/cuda_driver.h"

namespace convmill::gpu {

Emulator::Emulator(int architecture) {
  if (std::ranges::count(std::array{75, 80, 90, 100}, architecture) == 0)
    throw error(Error::Kind::unsupported, "the emulator has no architecture {}; it has 75, 80, 90 and 100",
                architecture);
  struct Emulated {
    explicit Emulated(int architecture) : device{{.architecture = architecture}} {}
    cudasim::Device device;
    StandIn stand_in{cudasim::get_proc_address};
  };
  device_ = std::make_shared<Emulated>(architecture);
}

}  // namespace convmill::gpu
