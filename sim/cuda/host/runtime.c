/* The stand-in for the CUDA runtime. Like the real one it lies on top of the driver API, here the emulator's. It is
   built with the toolkit's headers, into one shared library with the code that nvcc has compiled. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

typedef int Lookup(const char* name, void** function, int version, uint64_t flags, int* status);

/* One translation unit's device code. */
typedef struct {
  const char* ptx;
  CUmodule loaded;
} Unit;

/* A kernel or a variable, which the host knows by the address of a twin of its own. */
typedef struct Symbol {
  const void* twin;
  const char* name;
  Unit* unit;
  struct Symbol* next;
} Symbol;

static Lookup* lookup;
static Symbol* symbols;
static cudaError_t last_error;
static cudaLaunchConfig_t pushed;

/* Must be called before any CUDA function, with the emulator's `get_proc_address`, and again for a new device. */
void cudasim_attach(Lookup* given) {
  lookup = given;
  last_error = cudaSuccess;
  for (Symbol* symbol = symbols; symbol; symbol = symbol->next) symbol->unit->loaded = NULL;
}

static void* driver_function(const char* name) {
  void* function = NULL;
  lookup(name, &function, CUDA_VERSION, 0, NULL);
  return function;
}

/* The two APIs number their errors alike. */
static cudaError_t noted(int status) { return status ? last_error = (cudaError_t)status : cudaSuccess; }
#define DRIVER(name, ...) noted(((__typeof__(&name))driver_function(#name))(__VA_ARGS__))

/* A fat binary has a header of its own, and one before each entry. The first entry is the uncompressed PTX. */
void** __cudaRegisterFatBinary(void* wrapper) {
  const char* binary = ((const char**)wrapper)[1];
  const char* entry = binary + *(const uint16_t*)(binary + 6);
  Unit* unit = calloc(1, sizeof *unit);
  unit->ptx = entry + *(const uint32_t*)(entry + 4);
  return (void**)unit;
}

void __cudaRegisterFatBinaryEnd(void** unit) {}
char __cudaInitModule(void** unit) { return 1; }

void __cudaUnregisterFatBinary(void** unit) {
  while (symbols) {
    Symbol* first = symbols;
    symbols = first->next;
    free(first);
  }
  free(unit);
}

void __cudaRegisterVar(void** unit, const void* twin, const char* address, const char* name) {
  Symbol* symbol = malloc(sizeof *symbol);
  *symbol = (Symbol){twin, name, (Unit*)unit, symbols};
  symbols = symbol;
}

void __cudaRegisterFunction(void** unit, const void* twin, const char* address, const char* name) {
  __cudaRegisterVar(unit, twin, address, name);
}

/* Gives a kernel if `function` is not null, and otherwise a variable's address. */
static cudaError_t resolve(const void* twin, CUfunction* function, CUdeviceptr* address) {
  Symbol* symbol = symbols;
  while (symbol && symbol->twin != twin) symbol = symbol->next;
  if (!symbol) return noted(cudaErrorInvalidSymbol);
  Unit* unit = symbol->unit;
  if (!unit->loaded && DRIVER(cuModuleLoadData, &unit->loaded, unit->ptx)) return last_error;
  return function ? DRIVER(cuModuleGetFunction, function, unit->loaded, symbol->name)
                  : DRIVER(cuModuleGetGlobal, address, NULL, unit->loaded, symbol->name);
}

static CUlaunchConfig configuration_of(const cudaLaunchConfig_t* given) {
  const dim3 grid = given->gridDim, block = given->blockDim;
  const CUlaunchConfig configuration = {grid.x,
                                        grid.y,
                                        grid.z,
                                        block.x,
                                        block.y,
                                        block.z,
                                        given->dynamicSmemBytes,
                                        given->stream,
                                        (CUlaunchAttribute*)given->attrs,
                                        given->numAttrs};
  return configuration;
}

cudaError_t cudaOccupancyMaxActiveClusters(int* count, const void* twin, const cudaLaunchConfig_t* given) {
  const CUlaunchConfig configuration = configuration_of(given);
  CUfunction function;
  return resolve(twin, &function, NULL) ? last_error
                                        : DRIVER(cuOccupancyMaxActiveClusters, count, function, &configuration);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* given, const void* twin, void** arguments) {
  const CUlaunchConfig configuration = configuration_of(given);
  CUfunction function;
  return resolve(twin, &function, NULL) ? last_error
                                        : DRIVER(cuLaunchKernelEx, &configuration, function, arguments, NULL);
}

cudaError_t cudaLaunchKernel(const void* twin, dim3 grid, dim3 block, void** arguments, size_t shared,
                             cudaStream_t stream) {
  return cudaLaunchKernelExC(&(cudaLaunchConfig_t){grid, block, shared, stream}, twin, arguments);
}

/* What <<<>>> becomes. */
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  pushed = (cudaLaunchConfig_t){grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
  *grid = pushed.gridDim;
  *block = pushed.blockDim;
  *shared = pushed.dynamicSmemBytes;
  *stream = pushed.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* twin) {
  *kernel = twin;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* twin, dim3 grid, dim3 block, void** arguments, size_t shared,
                               cudaStream_t stream) {
  return cudaLaunchKernel(twin, grid, block, arguments, shared, stream);
}

cudaError_t cudaFuncSetAttribute(const void* twin, enum cudaFuncAttribute attribute, int value) {
  CUfunction function;
  return resolve(twin, &function, NULL) ? last_error
                                        : DRIVER(cuFuncSetAttribute, function, (CUfunction_attribute)attribute, value);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* twin) {
  return resolve(twin, NULL, (CUdeviceptr*)address);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, enum cudaMemcpyKind kind) {
  switch (kind) {
    case cudaMemcpyHostToDevice: return DRIVER(cuMemcpyHtoD, (CUdeviceptr)to, from, bytes);
    case cudaMemcpyDeviceToHost: return DRIVER(cuMemcpyDtoH, to, (CUdeviceptr)from, bytes);
    case cudaMemcpyDeviceToDevice: return DRIVER(cuMemcpyDtoD, (CUdeviceptr)to, (CUdeviceptr)from, bytes);
    default: return noted(cudaErrorInvalidMemcpyDirection);
  }
}

cudaError_t cudaMemcpyToSymbol(const void* twin, const void* from, size_t bytes, size_t offset,
                               enum cudaMemcpyKind kind) {
  CUdeviceptr address;
  return resolve(twin, NULL, &address) ? last_error : cudaMemcpy((void*)(address + offset), from, bytes, kind);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult* status) {
  lookup(name, function, (int)version, flags, (int*)status);
  return cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
  const cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorString(cudaError_t error) {
  const char* message = NULL;
  DRIVER(cuGetErrorString, (CUresult)error, &message);
  return message ? message : "unknown error";
}

cudaError_t cudaDriverGetVersion(int* version) { return DRIVER(cuDriverGetVersion, version); }
cudaError_t cudaGetDevice(int* device) { return DRIVER(cuDeviceGet, device, 0); }
cudaError_t cudaDeviceGetAttribute(int* value, enum cudaDeviceAttr attribute, int device) {
  return DRIVER(cuDeviceGetAttribute, value, (CUdevice_attribute)attribute, device);
}
cudaError_t cudaMalloc(void** address, size_t bytes) { return DRIVER(cuMemAlloc, (CUdeviceptr*)address, bytes); }
cudaError_t cudaFree(void* address) { return address ? DRIVER(cuMemFree, (CUdeviceptr)address) : cudaSuccess; }
cudaError_t cudaMemset(void* to, int value, size_t bytes) { return DRIVER(cuMemsetD8, (CUdeviceptr)to, value, bytes); }
cudaError_t cudaDeviceSynchronize(void) { return DRIVER(cuStreamSynchronize, NULL); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return DRIVER(cuStreamCreate, stream, flags);
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return DRIVER(cuStreamSynchronize, stream); }
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  return DRIVER(cuStreamBeginCapture, stream, (CUstreamCaptureMode)mode);
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return DRIVER(cuStreamEndCapture, stream, graph);
}
cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned flags) { return DRIVER(cuGraphCreate, graph, flags); }
cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                       size_t count, cudaGraph_t child) {
  return DRIVER(cuGraphAddChildGraphNode, node, graph, after, count, child);
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return DRIVER(cuGraphInstantiateWithFlags, executable, graph, flags);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) { return DRIVER(cuGraphLaunch, graph, stream); }

/* An event is the host's time, so what lies between two is how long the emulator took. */
struct CUevent_st {
  clock_t time;
};
cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return (*event = malloc(sizeof **event)) ? cudaSuccess : cudaErrorMemoryAllocation;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  free(event);
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->time = clock();
  return cudaSuccess;
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = (float)(end->time - start->time) * 1000 / CLOCKS_PER_SEC;
  return cudaSuccess;
}
