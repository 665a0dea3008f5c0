#pragma once

#include "targets/cuda/gpu.h"

/// The late pass. Until here a kernel is sequential, and the interpreter can run it; this turns its marks into what
/// each thread does.
namespace convmill::cuda {

/// How the buffers of a pipelined loop pass from the statements that fill them to the last statement, which reads them.
/// The texts are CUDA statements, one to a line.
struct Handover {
  enum class Filler : uint8_t {
    in_step,      ///< The same threads, in order. It is the reading that goes on in the background.
    ahead,        ///< The same threads, which start the copies some iterations early.
    own_thread,   ///< A thread that does nothing else.
    first_thread  ///< The same, but one for both blocks of a pair.
  };
  Filler filler = Filler::ahead;
  /// The variable that says which stage is in use, unless the filler runs `ahead`.
  std::string slot;
  std::string before_filling, after_filling, before_reading, after_reading;
  /// For the readers, when the loop has ended.
  std::string after_loop;
};

/// How the threads of a kernel that uses shared memory work together.
struct Teamwork {
  /// By the name of the first buffer that the pipelined loop allocates.
  std::map<std::string, Handover> handovers;
  /// Statements at the start and end of every thread; of the workers, to which loops are bound; and of the others.
  std::string start, end, worker_start, worker_end, other_start;
  /// The definitions that all those texts use. They may also use `signals`, 128 words of shared memory.
  std::vector<std::string> helpers;
  int64_t other_threads = 0;
  /// Its maps and its use of the GPU; the rest is filled in.
  Launch launch;
};

/// Gives threads to the nests that have none, and makes a launch of each nest.
Scheduled launched(const Gpu& gpu, Lowered lowered, const Teamwork& teamwork = {});

}  // namespace convmill::cuda
