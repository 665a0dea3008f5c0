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
    cudasim::Device device;
    StandIn stand_in{cudasim::get_proc_address};
  };
  device_ = std::shared_ptr<Emulated>{new Emulated{cudasim::Device{{.architecture = architecture}}}};
}

}  // namespace convmill::gpu
