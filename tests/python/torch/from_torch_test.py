"""Models made of modules, against the modules."""

import contextlib
import copy
import io
import os
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np
import tensortally as tly
import torch
import torchvision
from torch import nn
from torch.nn.functional import conv2d, conv_transpose2d, cross_entropy, dropout


class Network(nn.Module):
    """With constants, a layer used twice, one never used, and a second output."""

    def __init__(self, rate=0.0):
        super().__init__()
        self.rate = rate
        self.register_buffer("mean", torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1))
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.twice = self.again = nn.Conv2d(4, 4, 1)
        self.norm, self.spare, self.fc = nn.BatchNorm2d(4), nn.Linear(2, 2), nn.Linear(144, 3)

    def forward(self, images):
        maps = self.norm(self.again(self.twice(self.stem(images - self.mean)).relu()))
        return self.fc(dropout(maps.flatten(1), self.rate, self.training)), maps


class Moody(nn.Conv2d):
    def forward(self, images):
        return super().forward(images) + float(self.training)


class Custom(nn.Module):
    def __init__(self, body, parts=None, **named):
        super().__init__()
        self.body, self.conv = body, nn.Conv2d(3, 3, 3)
        for name, part in (parts or named).items():
            setattr(self, name, part)

    def forward(self, images):
        return self.body(self, images)


class Weaken(torch.autograd.Function):
    forward = staticmethod(lambda _, values: values.view_as(values))
    backward = staticmethod(lambda _, gradient: 0.98 * gradient)


def pool(maps):
    return maps.mean((2, 3))


def after_conv(*layers):
    return nn.Sequential(nn.Conv2d(3, 4, 3), *layers, nn.Flatten(), nn.Linear(144, 3))


def without_gradient(module, images):
    with torch.no_grad():
        features = module.norm(module.conv(images)).relu().flatten(1)
    return module.fc(features)


def oddly_named():
    names = ["stage 1", "stage_1", "Stage_1", "a,b=c#d/e", "val_3", "x" * 120]
    stages = {name: nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)) for name in names}

    def body(module, maps):
        for name in names:
            maps = getattr(module, name)(maps).tanh()
        return pool(module.conv(maps))

    return Custom(body, stages)


class FromTorch(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        self.enterContext(contextlib.redirect_stderr(io.StringIO()))
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("error", UserWarning)
        torch.manual_seed(0)
        self.images, self.labels = torch.rand(6, 3, 8, 8), torch.arange(6) % 3

    def assert_steps_agree(self, module, images, steps=2, tolerance=1e-5):
        model = tly.from_torch(module, images[:1], optimizer="momentum lr=0.01")
        trained = copy.deepcopy(module)
        optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9)
        for _ in range(steps):
            optimizer.zero_grad()
            scores = module(images)
            loss = cross_entropy(scores[0] if isinstance(scores, tuple) else scores, self.labels)
            loss.backward()
            optimizer.step()
            self.assertAlmostEqual(model.step(images, self.labels), loss.item(), delta=tolerance)
        model.copy_to(trained)
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                found = trained.state_dict()[name]
                torch.testing.assert_close(found, tensor, atol=tolerance, rtol=0, msg=name)
        return model

    def test_steps_are_pytorchs_and_the_weights_go_back(self):
        self.assert_steps_agree(Network(), self.images)
        self.assert_steps_agree(nn.Linear(4, 3), torch.rand(6, 4))
        resnet = torchvision.models.resnet18(num_classes=3)
        self.assert_steps_agree(resnet, torch.rand(6, 3, 64, 64), steps=1, tolerance=1e-3)

    def test_frozen_parameters_stay(self):
        module = Network()
        module.stem.requires_grad_(False).eval()
        before = module.stem[0].weight.numpy().copy()
        model = self.assert_steps_agree(module, self.images)
        np.testing.assert_array_equal(model.state_dict()["stem.0.weight"], before)
        self.assert_steps_agree(module.train(), self.images)  # its statistics move again
        module.requires_grad_(True).stem[1].eval()
        self.assert_steps_agree(module, self.images)

    def test_less_usual_modules_train(self):
        def heat():
            return nn.Parameter(torch.tensor(1.5))

        modules = [
            after_conv(nn.BatchNorm2d(4, affine=False)),
            after_conv(nn.Dropout2d(0)),
            after_conv(nn.Flatten(2), nn.InstanceNorm1d(4, affine=True)),
            after_conv(nn.Flatten(2), nn.InstanceNorm1d(4)),
            Custom(
                lambda m, x: m.fc(m.conv(x).permute(0, 2, 3, 1).flatten(1)), fc=nn.Linear(108, 3)
            ),
            Custom(lambda m, x: m.fc(pool(m.conv(x)).detach()), fc=nn.Linear(3, 3)),
            Custom(without_gradient, norm=nn.BatchNorm2d(3), fc=nn.Linear(108, 3)),
            Custom(lambda m, x: pool(m.conv(x)) / m.heat, heat=heat()),
            Custom(lambda m, x: pool(m.conv(x * m.gain)), gain=heat()),
            Custom(lambda m, x: pool(m.conv(x)) @ m.mix, mix=nn.Parameter(torch.eye(3))),
            oddly_named(),
        ]
        for index, module in enumerate(modules):
            with self.subTest(index):
                self.assert_steps_agree(module, self.images)

    def test_a_regression_loss_reads_a_last_sigmoid(self):
        module, targets = nn.Sequential(nn.Linear(4, 2), nn.Sigmoid()), torch.rand(6, 2)
        rows = torch.rand(6, 4)
        loss = tly.from_torch(module, rows, loss="mse").step(rows, targets)
        self.assertAlmostEqual(loss, (module(rows) - targets).square().mean().item(), delta=1e-6)

    def test_random_layers_stay_random(self):
        depth = torchvision.ops.StochasticDepth(0.3, "row")
        model = tly.from_torch(after_conv(nn.Dropout2d(0.3), depth, nn.Dropout(0.3)), self.images)
        kinds = [layer["kind"] for layer in model.plan()["layers"]]
        self.assertEqual((kinds.count("drop"), kinds.count("dropout")), (2, 1))

    def test_a_module_that_would_train_otherwise_is_refused(self):
        def counting(module, images):
            module.calls += module.training
            return pool(module.conv(images))

        def half_detached(module, images):
            scores = pool(module.conv(images))
            return scores * scores.detach().sigmoid()

        only_bias = after_conv()
        only_bias[0].weight.requires_grad_(False)
        pruned = after_conv()
        pruned[0].weight.register_hook(lambda gradient: gradient * (gradient > 0))
        cases = [
            (Custom(lambda m, x: Weaken.apply(pool(m.conv(x)))), "conv.weight is 2.0% away"),
            (Custom(half_detached), "conv.weight is .* away"),
            (Custom(lambda m, x: pool(conv_transpose2d(m.conv(x), m.conv.weight))), "conv.*weight"),
            (Custom(lambda m, x: pool(conv2d(x, m.conv.weight.flip(3)))), "conv.weight changes"),
            (Custom(counting, calls=nn.Buffer(torch.zeros(()))), "calls changes"),
            (after_conv(nn.BatchNorm2d(4, momentum=None)), "1.running_mean is a cumulative"),
            (after_conv(nn.BatchNorm2d(4, track_running_stats=False)), "1 has no running"),
            (pruned, "0.weight is .* away"),
            (only_bias, "0.weight changes, though PyTorch leaves it"),
        ]
        for module, message in cases:
            with self.subTest(message):
                blank = torch.zeros(1, 3, 8, 8)
                self.assertRaisesRegex(tly.Error, message, tly.from_torch, module, blank)

    def test_the_exporter_prints_nothing(self):
        with tempfile.TemporaryFile() as terminal:
            output = os.dup(1)
            os.dup2(terminal.fileno(), 1)
            try:
                with self.assertRaisesRegex(tly.Error, "^PyTorch cannot export[^\n]*$"):
                    tly.from_torch(after_conv(nn.AlphaDropout(0.5)), self.images)
            finally:
                os.dup2(output, 1)
                os.close(output)
            self.assertEqual(os.fstat(terminal.fileno()).st_size, 0)

    def test_the_module_is_left_as_it_was(self):
        for module in (Network(0.5), Network(0.5).eval()):
            before, generator = copy.deepcopy(module), torch.get_rng_state()
            model = tly.from_torch(module, self.images)
            torch.testing.assert_close(module.state_dict(), before.state_dict(), atol=0, rtol=0)
            self.assertEqual(*([part.training for part in m.modules()] for m in (module, before)))
            self.assertTrue(torch.equal(generator, torch.get_rng_state()))
            kinds = [layer["kind"] for layer in model.plan()["layers"]]
            self.assertEqual((kinds.count("batchnorm"), kinds.count("dropout")), (2, 1))

    def test_a_modules_state_loads(self):
        model, other = tly.from_torch(Network(), self.images), Network()
        other(self.images)
        model.load_state_dict(other.state_dict())
        expected = other.eval()(self.images.requires_grad_())[0].detach()
        np.testing.assert_allclose(model.predict(self.images), expected.numpy(), atol=1e-5)
        self.assertRaisesRegex(tly.Error, "fc.bias", model.load_state_dict, {"fc.weight": expected})

    def test_a_new_head_outlasts_fits_and_saving(self):
        for index in range(8):
            path = Path("pictures", "ab"[index % 2], f"{index}.ppm")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"P6 8 8 255\n" + bytes([200 * (index % 2) + index] * 192))
        for head, name in (("replace", "fc.weight"), ("add", "head.weight")):
            model = tly.from_torch(Network(), self.images, head=head, batch=4, normalize="unit")
            model.fit("pictures", epochs=2)
            trained = model.state_dict()
            self.assertEqual(len(trained[name]), 2)
            model.fit("pictures", steps=0)
            np.testing.assert_array_equal(model.state_dict()[name], trained[name])
            model.save("trained.safetensors")
            self.assertIn(b"class_names", Path("trained.safetensors").read_bytes())
            again = tly.Model(model.path, "trained.safetensors")
            np.testing.assert_array_equal(again.predict(self.images), model.predict(self.images))
            self.assertEqual(again.plan()["parameters"], model.plan()["parameters"])

    def test_pixels_are_normalised_as_the_user_says(self):
        module, pixels = after_conv(), (self.images * 255).byte()
        unsaid = tly.from_torch(module, self.images)
        self.assertRaisesRegex(tly.Error, 'normalize="imagenet"', unsaid.predict, pixels)
        self.assertRaisesRegex(tly.Error, "does not say", unsaid.step, pixels, self.labels)
        model = tly.from_torch(module, self.images, normalize="signed")
        self.assertRaisesRegex(tly.Error, "normalized=True", model.predict, pixels / 255)
        signed = pixels / 127.5 - 1
        for scores in (
            unsaid.predict(signed),
            model.predict(pixels),
            model.predict(pixels / 255, normalized=False),
            model.predict(signed, normalized=True),
        ):
            np.testing.assert_allclose(scores, module(signed).detach().numpy(), atol=1e-5)

    def test_copying_to_a_module_of_another_shape_changes_nothing(self):
        model, other = tly.from_torch(after_conv(), self.images), after_conv()
        other[2] = nn.Linear(144, 5)
        before = copy.deepcopy(other.state_dict())
        self.assertRaisesRegex(tly.Error, r"2.weight is \[3, 144\] in", model.copy_to, other)
        torch.testing.assert_close(other.state_dict(), before, atol=0, rtol=0)

    def test_weights_go_back_to_a_module_that_checks_their_version(self):
        class Versioned(nn.Linear):  # as torchvision's MNASNet is
            _version = 2

            def _load_from_state_dict(self, state, prefix, metadata, *rest):
                assert metadata.get("version") == 2
                super()._load_from_state_dict(state, prefix, metadata, *rest)

        self.assert_steps_agree(Versioned(4, 3), torch.rand(6, 4))

    def test_what_cannot_be_imported_is_refused(self):
        for module, message in [
            (Moody(3, 3, 8), "differs from the module's"),
            (nn.Linear(5, 2), "PyTorch cannot export Linear"),
            (nn.Sequential(nn.Flatten(2), nn.GRU(64, 2, batch_first=True)), "not supported"),
        ]:
            self.assertRaisesRegex(tly.Error, message, tly.from_torch, module, self.images)
