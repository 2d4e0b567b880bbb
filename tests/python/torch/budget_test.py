"""A loop within a budget gives exactly the plain loop's results, and stays within it."""

import contextlib
import gc
import logging
import os
import random
import subprocess
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np
import tensortally as tly
import torch
from random_modules import WIDTH, random_module
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

PLENTY = "1TiB"
SEEDS = range(int(os.environ.get("BUDGET_SEEDS", "16")))


def mlp(depth=8, width=32):
    torch.manual_seed(0)
    layers = ((nn.Linear(width, width), nn.GELU(), nn.Dropout(0.1)) for _ in range(depth))
    return nn.Sequential(*(layer for group in layers for layer in group))


def state_of(*modules):
    gradients = [each.grad for module in modules for each in module.parameters()]
    return [[module.state_dict() for module in modules], gradients, torch.get_rng_state()]


def profiled_peak(work):
    """The most that PyTorch's allocator held at once, beyond what it held before."""
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profiler:
        work()
    events = [
        each for each in profiler.profiler.kineto_results.events() if each.name() == "[memory]"
    ]
    return max(np.cumsum([each.nbytes() for each in sorted(events, key=lambda e: e.start_ns())]))


class Case(unittest.TestCase):
    def assert_same(self, actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    def check(self, loop, share=0.6):
        """`loop(context)` builds its modules, trains within the context and returns its results."""
        expected, usages = loop(contextlib.nullcontext()), []

        @contextlib.contextmanager
        def within(size):
            with tly.budget(size) as usage:
                usages.append(usage)
                yield

        self.assert_same(loop(within(PLENTY)), expected)
        self.assertEqual(usages[0].recomputed_flops, 0)
        limit = int(usages[0].peak_bytes * share)
        self.assert_same(loop(within(limit)), expected)
        self.assertLessEqual(usages[1].peak_bytes, limit)
        self.assertEqual(usages[1].flops, usages[0].flops)
        return usages[1]


class RandomModules(Case):
    @staticmethod
    def train(seed, context):
        module, losses = random_module(seed), []
        optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9)
        with context as usage:
            for step, side in enumerate((8, 6, 7)):
                losses.append(module(torch.randn(4, WIDTH, side, 8)).sin().mean())
                losses[-1].backward()
                if step == 1:  # the first two batches accumulate
                    optimizer.step()
                    optimizer.zero_grad()
        return usage, [losses, state_of(module)]

    def test_random_budgets(self):
        met = 0
        for seed in SEEDS:
            with self.subTest(seed=seed):
                _, expected = self.train(seed, contextlib.nullcontext())
                usage, results = self.train(seed, tly.budget(PLENTY))
                self.assert_same(results, expected)
                for share in (random.Random(seed).uniform(0.4, 0.8), 0.9, 1):
                    limit = int(usage.peak_bytes * share)
                    with contextlib.suppress(tly.Error):
                        held, results = self.train(seed, tly.budget(limit))
                        break
                else:
                    self.fail("even the plain loop's peak was refused")
                self.assert_same(results, expected)
                self.assertLessEqual(held.peak_bytes, limit)
                met += share < 0.9
        self.assertGreater(met, len(SEEDS) / 2)


def simple_loop(body, build=mlp):
    """A loop for `check`, whose `body(module, batch)` does the training."""

    def loop(context):
        module, batch = build(), torch.randn(512, 32)
        with context:
            results = body(module, batch)
        return results, state_of(module)

    return loop


class Loops(Case):
    def test_the_allocator_stays_within_the_budget(self):
        module = mlp()

        def step():
            module(torch.randn(512, 32)).sum().backward()
            module.zero_grad()

        weights = sum(each.nbytes for each in module.parameters())
        limit = (profiled_peak(step) + weights) // 3
        with tly.budget(limit, module) as usage:
            peak = profiled_peak(step) + weights
        # The generator's state, which a replay sets aside, is a tensor too.
        self.assertAlmostEqual(peak, usage.peak_bytes, delta=3 * torch.get_rng_state().nbytes)
        self.assertLessEqual(usage.peak_bytes, limit)
        self.assertGreater(usage.recomputed_flops, 0)

    def test_flops_are_those_of_the_products(self):
        module = nn.Sequential(nn.Conv2d(4, 6, 3, groups=2), nn.Flatten(), nn.Linear(6 * 9, 5))
        with tly.budget(PLENTY) as usage:
            module(torch.randn(7, 4, 5, 5)).sum().backward()
        convolution, linear = 2 * 7 * 6 * 9 * 2 * 9, 2 * 7 * 54 * 5
        self.assertEqual(usage.flops, 2 * convolution + 3 * linear)

    def test_two_optimizers_of_which_one_steps_while_a_graph_waits(self):
        def body(module, batch):
            maker, judge = module[:12], module[12:]
            first, second = (torch.optim.Adam(each.parameters()) for each in (maker, judge))
            for _ in range(2):
                made = maker(batch)
                (judge(made.detach()).mean() - judge(batch).mean()).backward()
                second.step()
                judge(made).mean().backward()
                first.step()

        self.check(simple_loop(body))

    def test_a_graph_is_used_again_after_its_weights_have_changed(self):
        def body(module, batch):
            loss = module(batch).square().mean()
            loss.backward(retain_graph=True)
            torch.optim.SGD([each.bias for each in module[::3]], lr=1).step()  # none is saved
            module[3].weight.data.mul_(2)
            batch.data.add_(1)
            loss.backward()

        self.check(simple_loop(body))

    def test_an_unused_output_does_not_make_copies_of_the_weights(self):
        module, batch = mlp(width=128), torch.randn(2, 128)
        optimizer = torch.optim.SGD(module.parameters())
        with tly.budget(PLENTY, module) as usage:
            features = module(batch)
            unused = features.sin().tanh()
            features.sum().backward()
            optimizer.step()
        self.assertLess(usage.peak_bytes, 2.1 * sum(each.nbytes for each in module.parameters()))
        self.assertTrue(unused.requires_grad)

    def test_gradients_that_pytorch_takes_otherwise_under_a_dispatch_mode(self):
        def odd(x, weight):
            return (1 + x).cumprod(1).masked_fill(x > 0, weight.sum()).prod(1).sum()

        def body(module, batch):
            operands = module(batch), module[0].bias
            (odd(*operands) + checkpoint(odd, *operands, use_reentrant=False)).backward()

        self.check(simple_loop(body), 0.7)

    def test_a_long_recurrence_whose_cell_writes_its_gates_in_place(self):
        def body(cell, batch):
            state, loss = None, 0
            for _ in range(100):
                state = cell(batch[:16], state)
                loss = loss + state.square().mean()
            loss.backward()

        def build():
            torch.manual_seed(0)
            return nn.GRUCell(32, 32)

        self.check(simple_loop(body, build), 0.3)

    def test_double_backward(self):
        def body(module, batch):
            score = module(batch.requires_grad_()).sum()
            (slope,) = torch.autograd.grad(score, batch, create_graph=True)
            (score + slope.square().sum()).backward()

        self.check(simple_loop(body))

    def test_autocast_around_the_backward_pass_too(self):
        def body(module, batch):
            with torch.autocast("cpu", torch.bfloat16):
                with torch.autocast("cpu", enabled=False):
                    hidden = module[:12](batch)
                module[12:](hidden).float().sum().backward()

        self.check(simple_loop(body))

    def test_an_input_that_numpy_refills_before_the_backward_pass(self):
        def body(module, batch):
            array = batch.numpy().copy()
            loss = module((torch.from_numpy(array) + module[0].bias.sin()).tanh()).sum()
            array[:] = 0
            loss.backward()

        self.check(simple_loop(body))

    def test_a_buffer_whose_data_is_replaced_before_the_backward_pass(self):
        def body(module, batch):
            codebook = torch.eye(32)
            loss = (module(batch) @ codebook).sum()
            codebook.data = 2 * codebook
            loss.backward()

        self.check(simple_loop(body))

    def test_batched_gradients_replay_dropout(self):
        def body(module, batch):
            means = module(batch).mean(0)[:2]
            return torch.autograd.grad(means, module[0].bias, torch.eye(2), is_grads_batched=True)

        self.check(simple_loop(body), 0.7)

    def test_sparse_gradients_and_evaluation_between_steps(self):
        def body(module, _):
            words = torch.randint(50, (512,))
            module(words).sum().backward()
            with torch.inference_mode():
                return module(words).sum().item()

        self.check(simple_loop(body, lambda: mlp().insert(0, nn.Embedding(50, 32, sparse=True))))

    def test_a_data_loader_with_workers(self):
        def body(module, batch):
            for rows in DataLoader(batch, 256, num_workers=1):
                module(rows).sum().backward()

        self.check(simple_loop(body))

    def test_the_backward_pass_after_the_block(self):
        def loop(context):
            module = mlp()
            with context:
                loss = module(torch.randn(512, 32)).sum()
            loss.backward()
            return state_of(module)

        self.assert_same(loop(tly.budget("600kB")), loop(contextlib.nullcontext()))

    def test_state_from_before_the_block_counts_at_once(self):
        module = mlp()
        optimizer = torch.optim.Adam(module.parameters())
        module(torch.randn(1, 32)).sum().backward()
        optimizer.step()
        with tly.budget(PLENTY) as usage, torch.no_grad():
            module(torch.randn(1, 32))
        self.assertGreater(usage.peak_bytes, 4 * sum(each.nbytes for each in module.parameters()))


class Trainers(Case):
    def test_lightning(self):
        import lightning

        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.body = mlp()

            def training_step(self, batch):
                loss = self.body(batch).square().mean()
                self.log("loss", loss)
                return loss

            validation_step = training_step

            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters())

        def body(task, batch):
            quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
            trainer = lightning.Trainer(
                accelerator="cpu", max_epochs=2, enable_checkpointing=False, **quiet
            )
            trainer.fit(task, *(DataLoader([batch, batch + 1], None) for _ in range(2)))
            return trainer.callback_metrics["loss"]

        logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            self.assertGreater(self.check(simple_loop(body, Task), 0.5).recomputed_flops, 0)

    def test_hugging_face(self):
        import transformers

        def build():
            torch.manual_seed(0)
            sizes = {"vocab_size": 50, "n_positions": 32, "n_embd": 16, "n_layer": 3, "n_head": 2}
            return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))

        def body(model, _):
            rows = [{"input_ids": row, "labels": row} for row in torch.randint(50, (32, 32))]
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
                quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
                settings = transformers.TrainingArguments(
                    folder, max_steps=2, gradient_accumulation_steps=2, use_cpu=True, **quiet
                )
                return (
                    transformers.Trainer(model, settings, train_dataset=rows).train().training_loss
                )

        transformers.logging.set_verbosity_error()
        self.assertGreater(self.check(simple_loop(body, build), 0.5).recomputed_flops, 0)


class Refusals(unittest.TestCase):
    def test_a_budget_that_cannot_be_met_is_refused_before_the_allocation(self):
        module, batch, errors = mlp(), torch.randn(4096, 32), []

        def attempt():
            try:
                with tly.budget("1MiB", module):
                    module(batch)
            except tly.Error as error:
                errors.append(error)
                torch.empty(1)  # so that the profile has an event

        self.assertLess(profiled_peak(attempt), 1000)
        self.assertEqual(errors[0].status, 3)
        self.assertRegex(str(errors[0]), r"1 MiB cannot be met: aten::addmm needs 512 KiB")
        self.assertRegex(str(errors[0]), r"33 KiB  weights and buffers \(16")
        self.assertRegex(str(errors[0]), r"512 KiB  held by `batch`")

    def test_a_refusal_within_torchscript_keeps_its_message(self):
        with warnings.catch_warnings(action="ignore"):
            module, batch = torch.jit.script(mlp(1)), torch.randn(4096, 32)
        with self.assertRaisesRegex(tly.Error, "cannot be met"), tly.budget("1MiB"):
            module(batch)

    def test_a_refused_step_is_freed_at_once_so_that_a_smaller_one_can_follow(self):
        module = mlp()
        self.addCleanup(gc.enable)
        gc.disable()
        with tly.budget("1200KiB", module):
            with contextlib.suppress(tly.Error):
                checkpoint(module, torch.randn(4096, 32), use_reentrant=False)
                self.fail("it fitted")
            module(torch.randn(1024, 32)).sum().backward()

    def test_a_change_that_autograd_forbids_is_still_an_error(self):
        with tly.budget(PLENTY), self.assertRaisesRegex(RuntimeError, "modified by an inplace"):
            torch.ones(3, requires_grad=True).exp().add_(1).sum().backward()

    def test_a_change_after_the_block_is_noticed(self):
        module = mlp()
        with tly.budget("400kB"):
            loss = module(torch.randn(512, 32)).sum()
        with torch.no_grad():
            module[0].bias.add_(1)
        with self.assertRaisesRegex(tly.Error, r"shape \[32\] that has been changed"):
            loss.backward()

    def test_a_change_through_numpy_is_noticed_but_a_look_is_not_refused(self):
        module = mlp()
        for change in (0, 1):
            batch, refusal = torch.randn(512, 32), self.assertRaisesRegex(tly.Error, "NumPy")
            with refusal if change else contextlib.nullcontext(), tly.budget("500kB"):
                loss = module(batch).sum()
                batch.numpy()[3] += change
                loss.backward()

    def test_compiled_code_even_if_it_has_run_before(self):
        compiled, batch = torch.compile(mlp(1), backend="eager"), torch.randn(2, 32)
        for _ in range(2):
            refusal = self.assertRaisesRegex(tly.Error, "torch.compile")
            with warnings.catch_warnings(action="ignore"), refusal, tly.budget(PLENTY):
                compiled(batch)
            compiled(batch)

    def test_wrong_arguments(self):
        for size in ("much", "-1", -1, None, "2 GiBs", ""):
            with self.assertRaisesRegex(tly.Error, "is not a size"):
                tly.budget(size)
        with self.assertRaisesRegex(tly.Error, "not a str"), tly.budget(PLENTY, "module"):
            pass
        with self.assertRaisesRegex(tly.Error, "inside another"), tly.budget(99), tly.budget(99):
            pass


RESIDENT = """
import tensortally as tly, torch
def kibibytes(key):
    return int(open("/proc/self/status").read().split(key)[1].split()[0])
def step(rows):
    x = torch.ones(rows, 256, requires_grad=True)
    for index in range(40):
        x = torch.cat([x.square(), x[:, :64]], 1)[:, : 256 + index % 7 * 32]
    x.sum().backward()
with tly.budget("1MiB"):
    step(1)
before = kibibytes("VmRSS:")
with tly.budget("100MiB"):
    step(4000)
print(kibibytes("VmHWM:") - before)
"""


class Afterwards(unittest.TestCase):
    def test_resident_memory_follows(self):
        growth = subprocess.run([sys.executable, "-c", RESIDENT], capture_output=True, check=True)
        self.assertLess(int(growth.stdout), 115 * 1024)

    def test_nothing_grows_and_nothing_is_left(self):
        module, total, counts = mlp(2), torch.zeros(32), []
        with tly.budget("80kB", module) as usage:
            held = module(torch.randn(1, 32))  # a graph that stays
            for step in range(240):
                output = module(torch.randn(64, 32) + 1)
                total = total + output.detach().mean(0)
                if step < 120:  # the rest only evaluate, without saying so
                    output.sum().backward()
                del output
                if step % 60 == 59:
                    gc.collect()
                    counts.append(len(gc.get_objects()))
        self.assertLess(max(counts) - counts[0], 60)
        self.assertTrue(held.requires_grad)
        flops = usage.flops
        output = module(torch.randn(640, 32))
        self.assertEqual(usage.flops, flops)
        self.assertIsNone(output.grad_fn._raw_saved_other.unpack_hook)
        self.assertFalse(nn.modules.module._global_forward_pre_hooks)

    def test_a_recording_shows_the_replays_in_either_order(self):
        for order in (list, reversed):
            module = mlp()
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "run.jsonl")
                with contextlib.ExitStack() as stack:
                    for context in order([tly.record(path, module), tly.budget("600kB", module)]):
                        stack.enter_context(context)
                    module(torch.randn(512, 32)).sum().backward()
                self.assertLessEqual(tly.Trace(path).summary()["tensor_peak_bytes"], 600_000)
                self.assertIn("recomput", tly.Trace(path).why("1").text())
