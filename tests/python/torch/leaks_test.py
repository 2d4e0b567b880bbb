"""Loops that leak, each with what must be said of it, and correct ones that look like them."""

import collections
import contextlib
import copy
import inspect
import random
import tempfile
import unittest
import warnings

import tensortally as tly
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.checkpoint import checkpoint

LOOPS = []
KEPT = []
SAMPLES = [torch.randn(3, 16, 16) for _ in range(64)]
GRAPH = "kept with its graph"
GROWTH = "adds 128 KiB in each iteration"


def leaks(*words):
    """The finding must have these words, and name each line of the loop that ends in `# here`."""
    return lambda loop: LOOPS.append((loop, words))


correct = leaks()


def pictures(count=4):
    return torch.randn(count, 3, 16, 16)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def train(module, optimizer, batch=None):
    return update(optimizer, module(pictures() if batch is None else batch).square().mean())


@correct
def detached_losses(module, optimizer):
    KEPT.extend(train(module, optimizer).detach() for _ in range(20))


@correct
def a_pool_that_stops_growing(module, optimizer):
    for _ in range(10):
        train(module, optimizer)
        with torch.no_grad():
            KEPT[:] = [*KEPT[-3:], module(pictures())]


@correct
def data_that_was_already_in_memory(module, optimizer):
    for batch in torch.utils.data.DataLoader(SAMPLES, 8):
        train(module, optimizer, batch)


@correct
def a_rarer_loss_from_the_same_helper(module, optimizer):
    def judge():
        return module(pictures()).square().mean()

    for step in range(13):
        often = update(optimizer, judge())
        if step % 5 == 0:
            seldom = judge()
            seldom.backward()
    return often


@correct
def the_first_and_the_best_loss(module, optimizer):
    first = best = train(module, optimizer)
    for step in range(9):
        loss = train(module, optimizer)
        best = loss if step in (1, 2) else best
    return first, best


@correct
def truncated_backpropagation_through_time(module, optimizer):
    state = pictures()
    for _ in range(3):
        state, losses = state.detach(), []
        for _ in range(20):
            state = module(state)[:, :3].tanh()
            losses.append(state.square().mean())
        update(optimizer, torch.stack(losses).sum())


@correct
def batches_that_grow(module, optimizer):
    for size in range(4, 40, 4):
        scores = module(pictures(size))
        update(optimizer, scores.mean())


@correct
def a_moving_average_of_the_weights(module, optimizer):
    teacher = copy.deepcopy(module).requires_grad_(False)
    for _ in range(6):
        batch = pictures()
        update(optimizer, mse_loss(module(batch), teacher(batch)))
        for slow, fast in zip(teacher.parameters(), module.parameters(), strict=True):
            slow.data = 0.9 * slow + 0.1 * fast.detach()


@correct
def two_networks_that_take_turns(module, optimizer):
    critic = nn.Sequential(nn.Conv2d(32, 1, 3), nn.Sigmoid())
    critics_optimizer = torch.optim.Adam(critic.parameters())
    for _ in range(6):
        real = update(critics_optimizer, -critic(torch.randn(4, 32, 16, 16)).mean())
        made = module(pictures())
        fake = update(critics_optimizer, critic(made.detach()).mean())
        fooled = update(optimizer, -critic(made).mean())
    return real, fake, fooled


@correct
def losses_that_are_summed_for_the_log(module, optimizer):
    def step():
        total = 0
        for _ in range(4):
            loss = module(pictures()).mean()
            loss.backward()
            total = total + loss
        optimizer.step()
        return total.item()

    KEPT.extend(step() for _ in range(4))


@correct
def an_optimizer_with_a_history(module, _):
    module.append(nn.Conv2d(32, 64, 3))
    optimizer, batch = torch.optim.LBFGS(module.parameters(), lr=0.01, max_iter=4), pictures()

    def closure():
        optimizer.zero_grad()
        loss = module(batch).square().mean()
        loss.backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)


@correct
def a_penalty_on_the_gradient(module, optimizer):
    for _ in range(6):
        batch = pictures().requires_grad_()
        (slope,) = torch.autograd.grad(module(batch).sum(), batch, create_graph=True)
        update(optimizer, slope.square().mean())


@correct
def outputs_of_each_validation_are_released(module, optimizer):
    for _ in range(3):
        train(module, optimizer)
        with torch.no_grad():
            outputs = [module(pictures()) for _ in range(5)]
        torch.cat(outputs).mean().item()
        del outputs


@correct
def a_cache_of_keys_while_generating(_, __):
    class Attend(nn.Linear):
        keys = torch.zeros(0, 2048)

        def forward(self, x):
            self.keys = torch.cat([self.keys, super().forward(x)])
            return self.keys.mean(0, keepdim=True)[:, :8]

    attend, token = Attend(8, 2048), torch.ones(1, 8)
    with torch.no_grad():
        for _ in range(20):
            token = attend(token)


@correct
def a_replay_buffer_that_is_still_filling(module, optimizer):
    choose = random.Random(0).choices
    for _ in range(10):
        KEPT.append(pictures())
        train(module, optimizer, torch.cat(choose(KEPT, k=2)))


@correct
def a_replay_buffer_whose_targets_go_only_into_the_loss(module, optimizer):
    choose = random.Random(0).choices
    for _ in range(10):
        KEPT.append((pictures(), torch.randn(4, 32, 16, 16)))
        states, targets = map(torch.cat, zip(*choose(KEPT, k=2), strict=True))
        update(optimizer, mse_loss(module(states), targets))


@correct
def episodes_that_get_longer(module, optimizer):
    for length in range(2, 8):
        chances = [module(pictures()).log_softmax(1) for _ in range(length)]
        update(optimizer, torch.stack(chances).mean())


@correct
def features_computed_once_for_a_head(module, _):
    with torch.no_grad():
        features = [module(pictures()) for _ in range(6)]
    features, head = torch.cat(features), nn.Conv2d(32, 1, 1)
    stepper = torch.optim.SGD(head.parameters())
    for batch in features.split(8):
        update(stepper, head(batch).mean())


@correct
def a_dry_run_and_a_skipped_batch_that_is_dropped(module, optimizer):
    module(pictures())
    for step in range(6):
        loss = module(pictures()).mean()
        if step == 3:
            del loss
            continue
        update(optimizer, loss)


@correct
def accumulated_gradients_and_checkpoints(module, optimizer):
    for step in range(16):
        batch = pictures().requires_grad_()
        loss = checkpoint(module, batch, use_reentrant=step % 8 < 4).mean()
        loss.backward()
        if step % 4 == 3:
            optimizer.step()


@correct
def predicted_classes_are_collected(module, _):
    with torch.inference_mode():
        KEPT.extend(module.eval()(pictures()).mean((2, 3)).argmax(1) for _ in range(30))


@correct
def a_window_of_recent_batches(module, optimizer):
    recent = collections.deque(maxlen=5)
    for _ in range(12):
        recent.append(pictures())
        train(module, optimizer, recent[-1])


@leaks(GROWTH, "`KEPT`")
def validation_joins_its_scores(module, optimizer):
    train(module, optimizer)
    with torch.no_grad():
        KEPT.append(module(pictures()))
        for _ in range(8):
            KEPT[0] = torch.cat([KEPT[0], module(pictures())])  # here


@leaks(GROWTH, "`outputs`")
def a_list_that_dies_with_its_function(module, optimizer):
    outputs = []
    for _ in range(6):
        scores = module(pictures())  # here
        update(optimizer, scores.sum())
        outputs.append(scores.detach())  # here


@leaks(GROWTH, "`outputs`")
def a_list_that_fills_for_a_whole_epoch(module, _):
    for _ in range(2):
        outputs = []
        for _ in range(20):
            with torch.no_grad():
                outputs += [module(pictures())]  # here


@leaks(GROWTH, "`KEPT`", ".item()")
def a_detached_loss_keeps_the_terms_that_it_sums(module, optimizer):
    for _ in range(6):
        loss = mse_loss(module(pictures()), torch.zeros(4, 32, 16, 16))  # here
        KEPT.append(update(optimizer, loss).detach())


@leaks(GROWTH, "`log`", ".clone()")
def a_slice_keeps_the_whole_output(module, optimizer):
    log = {}
    for step in range(6):
        scores = module(pictures())  # here
        update(optimizer, scores.mean())
        log[step] = {"first": scores.detach()[0, 0, 0]}  # here


@leaks(GROWTH, "`meter.seen`")
def every_third_output_in_an_object(module, optimizer):
    meter = type("Meter", (), {})()
    meter.seen = []
    for step in range(14):
        scores = module(pictures())  # here
        update(optimizer, scores.mean())
        if step % 3 == 0:
            meter.seen.append(scores.detach())  # here


@leaks("adds 12 KiB", "`KEPT`")
def gradients_of_the_input_are_collected(module, _):
    batch = pictures().requires_grad_()
    for _ in range(6):
        KEPT.append(torch.autograd.grad(module(batch).sum(), batch))  # here


@leaks(GROWTH, "`module.3.bank`")
def a_module_that_collects_and_never_reads(module, optimizer):
    class Collect(nn.Module):
        bank = torch.zeros(0, 32, 16, 16)

        def forward(self, x):
            self.bank = torch.cat([self.bank, x.detach()])  # here
            return x

    module.append(Collect())
    for _ in range(6):
        train(module, optimizer)


@leaks("adds 32 KiB", "`KEPT`", "hook")
def a_hook_keeps_detached_outputs(module, optimizer):
    def keep(_, __, output):
        KEPT.append(output.detach())  # here

    module[1].register_forward_hook(keep)
    for _ in range(6):
        train(module, optimizer)


@leaks("adds 24 KiB", "`KEPT`")
def many_hooks_keep_a_little_each(module, optimizer):
    module.append(nn.Conv2d(32, 1, 2, 2))
    for _ in range(24):
        module.append(nn.Tanh())
        module[-1].register_forward_hook(lambda _, __, out: KEPT.append(out.detach()))  # here
    for _ in range(5):
        train(module, optimizer)


@leaks(GRAPH, "`KEPT`")
def a_hook_keeps_outputs(module, optimizer):
    module[0].register_forward_hook(lambda _, __, output: KEPT.append(output))  # here
    for _ in range(6):
        train(module, optimizer)


@leaks(GRAPH, "`KEPT`")
def a_hook_keeps_inputs(module, optimizer):
    module[2].register_forward_pre_hook(lambda _, inputs: KEPT.append(inputs))  # here
    for _ in range(6):
        train(module, optimizer)


@leaks(GRAPH)
def closures_keep_the_losses(module, optimizer):
    for _ in range(6):
        loss = module(pictures()).mean()  # here
        KEPT.append(update(optimizer, loss).item)


@leaks(GRAPH, "centre")
def a_running_mean_that_is_not_detached(module, optimizer):
    class Centre(nn.Module):
        centre = 0.0

        def forward(self, x):
            self.centre = 0.9 * self.centre + 0.1 * x.mean()  # here
            return x

    module.append(Centre())
    for _ in range(6):
        train(module, optimizer)


@leaks(GRAPH, "`state`")
def a_state_that_is_carried_on(module, _):
    state = pictures()
    for _ in range(6):
        scores = module(state + pictures())
        state = scores[:, :3]  # here
        loss = state.square().mean()
        loss.backward(retain_graph=True)


@leaks(GRAPH, "`hidden`")
def a_recurrent_state_that_is_carried_on(_, __):
    recurrent, hidden = nn.GRU(8, 8), None
    for _ in range(5):
        output, hidden = recurrent(torch.randn(3, 2, 8), hidden)  # here
        output.sum().backward(retain_graph=True)


@leaks(GRAPH, "`totals`")
def a_total_for_each_epoch_in_a_dictionary(module, optimizer):
    for _ in range(2):
        totals = collections.defaultdict(float)
        for _ in range(4):
            totals["loss"] += train(module, optimizer) * 4  # here


@leaks(GRAPH, "`history`")
def losses_with_no_module(_, __):
    weight, history = torch.zeros(3, 5, requires_grad=True), []
    stepper = torch.optim.SGD([weight])
    for _ in range(5):
        loss = cross_entropy(torch.randn(2, 3) @ weight, torch.arange(2))  # here
        history.append(update(stepper, loss))  # here


@leaks("two graphs at once", "del loss")
def a_skipped_batch(module, optimizer):
    for step in range(8):
        loss = module(pictures()).square().mean()  # here
        if step != 3:
            update(optimizer, loss)


@leaks("no_grad")
def validation_through_the_helper_that_trains(module, optimizer):
    def judge():
        return module(pictures()).mean()  # here

    for _ in range(2):
        update(optimizer, judge())
        for _ in range(3):
            KEPT.append(judge())


@leaks("no_grad")
def a_teacher_on_the_students_line(module, optimizer):
    teacher = copy.deepcopy(module)
    for batch in (pictures() for _ in range(4)):
        update(optimizer, mse_loss(module(batch), teacher(batch).detach()))  # here


@leaks("adds 72", "`KEPT`")
def the_weights_gradients_are_collected(module, _):
    optimizer = torch.optim.SGD(module.append(nn.Conv2d(32, 64, 3)).parameters())
    for _ in range(6):
        train(module, optimizer)
        KEPT.append(module[3].weight.grad)


@leaks("128 KiB", "reference cycle")
def a_reference_cycle(module, _):
    with torch.no_grad():
        for _ in range(12):
            result = {"scores": module(pictures())}  # here
            result["self"] = result


class Loops(unittest.TestCase):
    def test_each_gets_its_answer(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        self.enterContext(warnings.catch_warnings(action="ignore"))
        for loop, words in LOOPS:
            with self.subTest(loop.__name__):
                KEPT.clear()
                module = nn.Sequential(
                    nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 32, 1)
                )
                optimizer = torch.optim.SGD(module.parameters(), lr=0.001)
                with tly.record("run.jsonl", module, optimizer) as trace:
                    loop(module, optimizer)
                found = trace.summary()["leaks"]
                self.assertEqual(len(found), 1 if words else 0, found)
                lines = enumerate(*inspect.getsourcelines(loop))
                marked = [f"leaks_test.py:{at}" for at, text in lines if text.endswith("# here\n")]
                for word in (*words, *marked):
                    self.assertIn(word, found[0])
                self.assertEqual(trace.check()["ok"], not words)
