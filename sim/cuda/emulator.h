#pragma once

#include <cstdint>
#include <memory>
#include <string>

/// An emulated NVIDIA GPU that interprets PTX, behind a stand-in for the CUDA driver API.
namespace cudasim {

/// When TMA loads and `tcgen05.commit` complete: at once, when no warp can go on without them, or either by turns.
enum class Completion : uint8_t { early, late, mixed };

struct Options {
  /// The compute capability: 75, 80, 90 or 100.
  int architecture = 80;
  /// Few, so that the blocks of a persistent kernel loop over tiles.
  int multiprocessors = 4;
  /// Decides the order of blocks and warps.
  uint64_t seed = 0;
  Completion completion = Completion::mixed;
  /// A block or cluster that runs more instructions is reported as endless.
  int64_t instruction_limit = int64_t{1} << 31;
};

/// An instruction counts once for each warp that runs it.
struct Tally {
  int64_t instructions = 0;
  /// Matrix instructions, and the products that they sum.
  int64_t mmas = 0, macs = 0;
  /// Passes through the banks of shared memory, and how many of them a better layout would save.
  int64_t shared_transactions = 0, bank_conflicts = 0;
  /// Sectors of 32 bytes, read or written.
  int64_t global_transactions = 0;
  /// Read from the second-level cache. An ordinary load of a sector that its block has loaded before is left to the
  /// first level, and a multicast counts once.
  int64_t l2_bytes = 0;
  /// Each sector that a kernel reads, and each that it writes, once.
  int64_t memory_bytes = 0;

  Tally& operator+=(const Tally& more);
};

struct Counters {
  int64_t launches = 0;
  Tally all;
  /// The part of `all` that lies in the innermost loop round a matrix instruction.
  Tally main_loops;
  /// The host's calls that allocate memory, and that encode a tensor map.
  int64_t allocations = 0, encodings = 0;

  Counters& operator+=(const Counters& more);
};

struct Context;

/// A GPU with one context. The driver's calls act on the one that their thread has chosen with `cuCtxSetCurrent`, or
/// else on the one that was last made, or made current. They may come from several threads.
class Device {
 public:
  explicit Device(const Options& options);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  void make_current();
  /// Why the last call that failed did so. After a kernel's fault every call fails, as on a real device.
  std::string report() const;
  /// What has been counted since the last call of this function.
  Counters take_counters();

 private:
  std::unique_ptr<Context> context_;
};

/// Has the signature and the meaning of `cuGetProcAddress_v2`. The version and the flags are ignored.
int get_proc_address(const char* name, void** function, int version, uint64_t flags, int* status);

}  // namespace cudasim
