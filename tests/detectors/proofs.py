"""What every family has to show, and the seeded weights that it is shown on."""

import copy
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from accelerator import DEVICE, waits
from detectors.references import gaps
from torchvision.ops import box_iou, clip_boxes_to_image

from trompe import Plan, Request, TrompeError, load_detector
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import as_tensor
from trompe.hardening.recipe import Trainer
from trompe.perturbers.pgd import pgd
from trompe.perturbers.transfer import Recipe, following
from trompe.studies.doctor import disagreement
from trompe.values.images import coffee, resized
from trompe.values.plan import PlannedObject

PHOTO = resized(coffee(), 150, 101)
TALL = np.ascontiguousarray(PHOTO.transpose(1, 0, 2))


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def refusal(function, *arguments, **options):
    with pytest.raises(TrompeError) as caught:
        function(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@torch.no_grad()
def enliven(model, run, targets):
    """Fresh weights answer every picture alike. Fit the norms to one, and spread the outputs.

    `targets` maps a layer to the mean and deviation that its outputs should have.
    """

    def fit_norm(norm, inputs):
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        norm.running_mean[:], norm.running_var[:] = mean, variance + variance.mean() + 1e-4
        # Mostly linear, or rounding errors would grow with every layer.
        norm.weight.uniform_(0.6, 1.0)
        norm.bias.uniform_(0.5, 1.0)

    def spread(layer, inputs):
        layer.weight.normal_()
        layer.bias.zero_()
        outputs = layer.forward(inputs[0])
        outputs = outputs.movedim(1, -1) if isinstance(layer, torch.nn.Conv2d) else outputs
        outputs = outputs.flatten(0, -2)
        mean, deviation = targets[layer]
        centre = outputs.mean(0)
        gain = deviation / max((outputs - centre).std(), outputs.std() / 4)
        layer.weight *= gain
        layer.bias += mean - centre * gain

    def once(layer, fit):
        def hook(module, inputs):
            fit(module, inputs)
            handle.remove()

        handle = layer.register_forward_pre_hook(hook)
        return handle

    model.eval()
    norms = [one for one in model.modules() if type(one).__name__.endswith("BatchNorm2d")]
    handles = [once(one, fit_norm) for one in norms] + [once(one, spread) for one in targets]
    run()
    for handle in handles:
        handle.remove()
    return model


def assert_reports(scene, expected, pixels=0.05, score=1e-3):
    """`expected` is (boxes, labels, scores), from the detector's own library."""
    assert len(scene.objects) == len(expected[0]) > 1
    box_gaps, score_gaps = gaps(scene, expected)
    assert max(box_gaps) < pixels
    assert max(score_gaps) < score


def assert_paths_agree(detector, image=PHOTO, score=0.02, share=0.7):
    scene = detector.detect(image)
    assert len(scene.objects) > 1
    # Not all: a network that picks its own proposals may pick others after any rounding.
    assert np.quantile(disagreement(Surrogate.of(detector), image, scene), share) < score


def gradient(surrogate, image=PHOTO):
    pixels = as_tensor(image, surrogate.device).float().requires_grad_()
    (found,) = surrogate.candidates([pixels])
    log_odds = found.log_odds(torch.arange(len(found.boxes)))
    loss = log_odds.sigmoid().square().sum() + found.boxes.mean() / 100
    return torch.autograd.grad(loss, pixels)[0].flatten().cpu()


def untuned(detector):
    """The surrogate on torch's own layers, with no norm folded."""
    module = sys.modules[type(Surrogate.of(detector).network).__module__]
    with ExitStack() as stack:
        stack.enter_context(patch.object(module, "freeze", lambda model, *_, **__: model))
        if hasattr(module, "with_norms_folded"):
            plain = patch.object(module, "with_norms_folded", lambda model, _: copy.deepcopy(model))
            stack.enter_context(plain)
        network = detector.build_network()
    for layer in network.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # On a CPU, torch 2.14 misreads the strides of the gradient that RT-DETR hands it.
            layer.register_forward_hook(_with_plain_gradient)
    return Surrogate(detector, network)


def _with_plain_gradient(layer, inputs, outputs):
    outputs.register_hook(lambda slope: slope.clone(memory_format=torch.contiguous_format))


def assert_is_surrogate(exact, halved, image=PHOTO, cosine=0.7):
    """One detector, loaded in float32 and in bfloat16."""
    assert_paths_agree(exact, image)
    assert_paths_agree(halved, image, score=0.05, share=0.5)
    expected = gradient(untuned(exact), image)
    assert expected.norm() > 0
    assert (gradient(Surrogate.of(exact), image) - expected).norm() < 0.02 * expected.norm()
    assert torch.cosine_similarity(gradient(Surrogate.of(halved), image), expected, 0) > cosine
    assert Surrogate.of(halved).network.hardware.dtype == torch.bfloat16


def relabelling(detector, image=PHOTO):
    """A plan that gives the largest object another label."""
    scene = detector.detect(image)
    found = max(scene.objects, key=lambda o: (o.box[2] - o.box[0]) * (o.box[3] - o.box[1]))
    target = next(label for label in detector.labels if label != found.label)
    victim = PlannedObject(target, found.box, found.score, found.label, "victim")
    return Plan(scene.width, scene.height, (victim,), Request(target))


def attacked(detector, plan, image=PHOTO, **options):
    rngs = [np.random.default_rng(0)]
    return pgd([image], [plan], [Surrogate.of(detector)], 10, rngs, **options)[0].image


@torch.no_grad()
def target_log_odds(detector, plan, image):
    surrogate = Surrogate.of(detector)
    (found,) = surrogate.candidates([as_tensor(image, surrogate.device).float()])
    boxes = clip_boxes_to_image(found.boxes, image.shape[:2])
    near = box_iou(boxes.new_tensor(plan.boxes), boxes)[0] > 0.5
    return found.log_odds(near.nonzero()[:, 0])[:, detector.classes.position(plan.labels[0])].max()


def assert_attack_moves_target(detector, image=PHOTO):
    plan = relabelling(detector, image)
    strict = load_detector(detector, threshold=0.99)  # or it would mostly hide the other objects
    enough = target_log_odds(detector, plan, image) + 0.1
    # Signed steps overshoot on untrained weights, so any of a few short attacks will do.
    images = (attacked(strict, plan, image, steps=steps, step_size=1) for steps in (1, 3, 6))
    assert any(target_log_odds(detector, plan, one) > enough for one in images)
    # Softened slopes must suit the family's own activations, in place or not.
    by_gradient_alone, rngs = following(Recipe(calming=0)), [np.random.default_rng(0)]
    (moved,) = by_gradient_alone([image], [plan], [Surrogate.of(detector)], 10, rngs, steps=1)
    assert (moved.image != image).any()


def assert_never_waits(detector):
    """For the device, in the network's own pass."""
    surrogate = Surrogate.of(detector)
    if surrogate.device == DEVICE:
        pixels = as_tensor(PHOTO, DEVICE).float()
        with waits() as counted:
            surrogate.candidates([pixels])
        assert not counted


def assert_native_loss_falls(detector, image=PHOTO):
    def loss(pixels):
        torch.manual_seed(0)
        surrogate = Surrogate.of(detector)
        return surrogate.training_loss(as_tensor(pixels, surrogate.device).float(), plan)

    plan = relabelling(detector, image)
    downhill = attacked(detector, plan, image, steps=1, step_size=1, loss="native")
    uphill = (2 * image.astype(int) - downhill).clip(0, 255)
    assert loss(downhill) < loss(uphill)


def assert_is_hardened_and_saved(detector, folder, load, image=PHOTO, score=2e-3):
    """`load` opens the saved file afresh, by the family's own library. Returns that file."""
    before, pupil = detector.detect(image, 1e-3), detector.build_trainee()
    teacher = detector.build_trainee().network
    trainer = Trainer(pupil, teacher, detector.threshold_log_odds, 2)
    canvas = Surrogate(detector, teacher).canvas(
        as_tensor(image, "cpu").float(), teacher.frame(*image.shape[:2])
    )
    loss = trainer.step(canvas, torch.ones(()), done=0.5, stride=0.5)
    assert 0 < loss < np.inf
    assert np.mean([bool(offset.any()) for offset in trainer.offsets]) > 0.4
    # Some formats keep half precision, and seeded networks mind that.
    for weight, offset in zip(trainer.weights, trainer.offsets, strict=True):
        if offset.any():
            weight.data = weight.data.half().float()
    pupil.save(path := folder / f"hardened{detector.suffix}")
    after = load(path).detect(image, 1e-3)
    assert after != before == detector.detect(image, 1e-3)
    assert detector.reopened(path).detect(image, 1e-3) == after
    best = replace(after, objects=after.objects[:5])
    assert np.median(disagreement(Surrogate(detector, pupil.network), image, best)) < score
    return path


def state_of(model):
    """All that guarantee 3 promises to leave alone, in a form that can be compared."""
    return (
        {
            key: (str(t.device), t.dtype, t.numpy().tobytes())
            for key, t in model.state_dict().items()
        },
        [(weight.requires_grad, weight.grad is None) for weight in model.parameters()],
        [(type(layer), layer.training) for layer in model.modules()],
    )


_UNDISTURBED = """
import ctypes, os, random, sys
import cv2, numpy as np, onnx2torch, PIL.Image, torch, torchvision
from onnx2torch.node_converters.registry import _CONVERTER_REGISTRY

def watch(event, arguments):
    contacts = event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname")
    if contacts or event == "socket.sendto" or (event == "ctypes.dlsym" and "mallopt" in arguments):
        print(event, flush=True)
        os._exit(1)

def settings():
    return {
        **os.environ,
        "threads": (torch.get_num_threads(), cv2.getNumThreads()),
        "functions": (PIL.Image.open, torch.save, len(_CONVERTER_REGISTRY)),
        "printing": (np.get_printoptions(), repr(torch.ones(40) / 3)),
        "random": (random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]),
        "torch's random": torch.get_rng_state().tolist(),
    }

sys.addaudithook(watch)
torch.set_num_threads(3)
import trompe
from trompe.detectors.surrogate import Surrogate
if sys.argv[1].startswith("hf:"):
    from transformers import AutoImageProcessor, DetrModel  # what its import sets is its own affair
before = settings()
detector = trompe.load_detector(sys.argv[1], device="cpu")
detector.detect(np.zeros((9, 9, 3), np.uint8))
Surrogate.of(detector).candidates([torch.zeros(3, 9, 9)])
after = settings()
assert after == before, [key for key in before | after if before.get(key) != after.get(key)]
"""


def assert_undisturbed(folder, name):
    """Loading and using it, in a fresh process, changes no setting and contacts no host."""
    ours = ("OMP_", "YOLO_", "ULTRALYTICS_", "HF_HUB_OFFLINE", "NUMEXPR_", "KINETO_", "TF_CPP_")
    settings = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
    settings["YOLO_CONFIG_DIR"] = str(folder)
    done = subprocess.run(
        [sys.executable, "-c", _UNDISTURBED, name], env=settings, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), done.stdout + done.stderr
