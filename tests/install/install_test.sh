#!/usr/bin/env bash
# Installs the build in $1, moves the installation, and builds a separate project against it.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cmake --install "$1" --prefix "$work/first" >/dev/null
cd "$work"
mv first "the prefix"
if grep -rF "$root" "the prefix" --include='*.cmake'; then exit 1; fi
if nm -C "the prefix"/lib*/libconvmill_gpu.a | grep cudasim::; then exit 1; fi

cp -r "$root/tests/install/user" .
cp "$root/examples/shapes/shapes.onnx" user
cp "$root/examples/conv2d/main.cpp" user/conv2d.cpp
scale_by() { echo "fn (%x) { multiply(%x, $1f) }" >"user/scaled model.relay"; }
configure() { cmake -S user -G Ninja -Dconvmill_ROOT="$work/the prefix" "$@" >/dev/null; }

scale_by 3
configure -B host
cmake --build host
[[ $(host/user) == "3 6" ]]
scale_by 5
cmake --build host | tee log
[[ $(host/user) == "5 10" ]]
if grep 'shapes.*\.o' log; then exit 1; fi

cross=(-DCMAKE_SYSTEM_NAME=Generic -DCMAKE_C_COMPILER=arm-none-eabi-gcc -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY)
attributes() { arm-none-eabi-readelf -A "$1"; }
configure -B cross "${cross[@]}"
cmake --build cross
[[ $(attributes cross/libshapes.a) == *v7E-M*"Aggressive Speed"* ]]
configure -B cross -DCMAKE_C_FLAGS=-mcpu=cortex-m33 -DCMAKE_BUILD_TYPE=MinSizeRel
cmake --build cross
[[ $(attributes cross/libshapes.a) == *v8-M.mainline*"Aggressive Size"* ]]

cmake -S "$root/tests/install/firmware" -B firmware -G Ninja -Dconvmill_ROOT="$work/the prefix" "${cross[@]}" >/dev/null
cmake --build firmware --target softfp hard nodsp
[[ $(attributes firmware/libsoftfp_model.a) == *"Aggressive Size"* ]]
[[ $(attributes firmware/libhard_model.a) == *FPv5*"VFP registers"*"Aggressive Speed"* ]]
[[ $(attributes firmware/libnodsp_model.a) == *v8-M.mainline* ]]
fails_with() { if cmake --build firmware --target "$1" >log; then exit 1; else grep -q "$2" log; fi; }
fails_with mismatch "needs the DSP extension"
fails_with first "built for different CPUs"
