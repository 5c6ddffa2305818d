#!/usr/bin/env bash
# The CUDA tests and benchmarks, for a machine that is borrowed for ten minutes and has no network.
#   benchmarks/gpu.sh DATA    packs what they need into gpu-bundle/, about 25 MB
#   benchmarks/gpu.sh         runs them from there
set -euo pipefail
cd "$(dirname "$0")/.."
bundle=$PWD/gpu-bundle

if [ $# = 1 ]; then
    mkdir -p "$bundle"/{detectors,coco/val2017}
    cp -f "$1"/detectors/{yolox_nano,nanodet_m,yolov5n}.onnx "$bundle/detectors"
    photographs=("$1"/coco/val2017/*)
    cp -f "${photographs[@]:0:80}" "$bundle/coco/val2017"
    exit
fi

export PYTHONPATH=$PWD/src PYTHONUNBUFFERED=1 TROMPE_TEST_DATA=$bundle HF_HUB_OFFLINE=1
python -c "import torch; print(torch.cuda.get_device_name())"
status=0
timeout 280 python -m pytest -m cuda -q --tb=short --continue-on-collection-errors || status=1
timeout 140 python benchmarks/export_steps.py "$bundle" --device cuda --cases 24 || status=1
# DETR's weights are too large for the bundle, so this part needs them cached, and ART.
timeout 160 python benchmarks/time_to_fool.py "$bundle/coco/val2017" --device cuda --cases 8 ||
    echo "DETR was not timed."
exit $status
