"""torchvision's detectors: Faster R-CNN, RetinaNet, FCOS and SSD."""
