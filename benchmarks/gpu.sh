#!/usr/bin/env bash
# The CUDA tests and benchmarks, for a machine that is borrowed for ten minutes and has no network.
#   benchmarks/gpu.sh DATA    packs what they need into gpu-bundle/, about 50 MB
#   benchmarks/gpu.sh         runs them from there
set -euo pipefail
cd "$(dirname "$0")/.."
bundle=$PWD/gpu-bundle

if [ $# = 1 ]; then
    mkdir -p "$bundle"/{detectors,coco/val2017}
    cp -f "$1"/detectors/{yolox_nano,nanodet_m,yolov5n}.onnx "$bundle/detectors"
    photographs=("$1"/coco/val2017/*)
    cp -f "${photographs[@]:0:34}" "$bundle/coco/val2017"
    python benchmarks/small_detr.py pack "$bundle/detr"
    exit
fi

export PYTHONPATH=$PWD/src:${PYTHONPATH:-} PYTHONUNBUFFERED=1 TROMPE_TEST_DATA=$bundle HF_HUB_OFFLINE=1
python -c "import torch; print(torch.cuda.get_device_name())"
detr=$(mktemp -d)
cp "$bundle"/detr/* "$detr" && python benchmarks/small_detr.py unpack "$detr"
status=0
timeout 240 python -m pytest -m cuda -q --tb=short --continue-on-collection-errors || status=1
timeout 140 python benchmarks/export_steps.py "$bundle" --device cuda --cases 16 || status=1
timeout 180 python benchmarks/time_to_fool.py "$bundle/coco/val2017" --device cuda --cases 10 \
    --planners joint zqa --model "$detr" || status=1
exit $status
