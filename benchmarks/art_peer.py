"""The Adversarial Robustness Toolbox's PGD on DETR: the peer of our own perturbers."""

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.object_detection import PyTorchObjectDetector

from trompe.storage.hub import load_pretrained

MODEL = "facebook/detr-resnet-50"


class DetrForArt(torch.nn.Module):
    """ART asks for torchvision's interface: a dictionary of losses in training mode."""

    def __init__(self, source=MODEL):
        from transformers import AutoModelForObjectDetection

        super().__init__()
        self.detr = load_pretrained(AutoModelForObjectDetection, source)

    def forward(self, images, targets):
        labels = []
        for target in targets:
            boxes = target["boxes"] / images.new_tensor([images.shape[3], images.shape[2]] * 2)
            centres = torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1)
            labels.append({"class_labels": target["labels"], "boxes": centres})
        return {"loss": self.detr.eval()(pixel_values=images, labels=labels).loss}


def art_steps(model, image, plan, classes, steps):
    """A function that takes these steps. The image is at the size that DETR takes."""
    estimator = PyTorchObjectDetector(
        model,
        input_shape=(3, *image.shape[:2]),
        clip_values=(0, 1),
        channels_first=True,
        preprocessing=(np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])),
        attack_losses=("loss",),
        device_type="gpu" if next(model.parameters()).is_cuda else "cpu",
    )
    attack = ProjectedGradientDescent(
        estimator, eps=10 / 255, eps_step=2 / 255, max_iter=steps, targeted=True, verbose=False
    )
    pixels = (image.transpose(2, 0, 1)[None] / 255).astype(np.float32)
    truth = [
        {"boxes": plan.boxes.astype(np.float32), "labels": np.array(classes.positions(plan.labels))}
    ]
    return lambda: attack.generate(pixels, truth)
