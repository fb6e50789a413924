"""The papers' training steps in PyTorch, on random data of the real shapes: what benchmarks/training.py races.

Both modes keep the data on the device, use fused Adam and TF32, and stack runs with `torch.func.vmap`. Tuning adds
`torch.compile` and, on a GPU, replays the whole step as one CUDA graph.
"""

import itertools
import math
import time

import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")


class Harness:
    """Makes parameters, batches and updates for a stack of runs, and counts the bytes that a step cannot avoid."""

    def __init__(self, runs, tuned, precision):
        self.stack = (runs,) if runs > 1 else ()
        self.tuned, self.half = tuned, precision == "bfloat16"
        self.update_bytes = self.batch_bytes = 0

    def parameter(self, *shape, fill=None):
        whole = (*self.stack, *shape)
        value = torch.randn(whole) / math.prod(shape[1:]) ** 0.5 if fill is None else torch.full(whole, fill)
        if not self.stack and len(shape) > 3:  # Convolutions and pooling are faster with channels last.
            value = value.to(memory_format=torch.channels_last if len(shape) == 4 else torch.channels_last_3d)
        return value.to(DEVICE).requires_grad_()

    def layers(self, *widths, kernel=()):
        pairs = itertools.pairwise(widths)
        return [[self.parameter(out, into, *kernel), self.parameter(out, fill=0.0)] for into, out in pairs]

    def batch(self, size, *arrays):
        rows = torch.randint(len(arrays[0]), (*self.stack, size), device=DEVICE)
        self.batch_bytes += size * sum(array[0].nbytes for array in arrays)
        return [array[rows] for array in arrays]

    def products(self):
        return torch.autocast(DEVICE.type, torch.bfloat16, enabled=self.half, cache_enabled=False)

    def function(self, function):
        stacked = torch.func.vmap(function) if self.stack else function
        return torch.compile(stacked) if self.tuned else stacked

    def minimiser(self, rate, *networks):
        parameters = [parameter for network in networks for layer in network for parameter in layer]
        adam = torch.optim.Adam(parameters, rate, fused=True, capturable=GPU)
        # Each parameter and its two moments are read and written.
        self.update_bytes += 6 * sum(parameter.nbytes for parameter in parameters) // math.prod(self.stack)

        def minimise(losses):
            for parameter, gradient in zip(parameters, torch.autograd.grad(losses.sum(), parameters), strict=True):
                alike = gradient.stride() == parameter.stride()
                parameter.grad = gradient if alike else torch.empty_like(parameter).copy_(gradient)
            adam.step()

        return minimise


def dense(layers, x, activation):
    for weight, bias in layers[:-1]:
        x = activation(F.linear(x, weight, bias))
    return F.linear(x, *layers[-1]).float()


def cibp_vae(harness, units=100, alpha=30.0, rows=20_000, pixels=28 * 28 * 3):
    images = torch.randint(256, (rows, pixels), dtype=torch.uint8, device=DEVICE)
    labels = torch.randint(10, (rows,), device=DEVICE)
    encoder, decoder = harness.layers(pixels, 500, 500, 3 * units + 10), harness.layers(units + 10, 500, 500, pixels)
    sticks = [[harness.parameter(units, fill=alpha), harness.parameter(units, fill=0.54)]]

    @harness.function
    def loss(encoder, decoder, sticks, image, label, stick_noise, gate_noise, slab_noise):
        x = image / 255
        with harness.products():
            evidence, mean, log_variance, scores = dense(encoder, x, F.relu).split([units, units, units, 10], -1)
        a, b = map(F.softplus, sticks[0])
        log_pi = ((-torch.expm1(stick_noise.log() / b)).log() / a).cumsum(0)
        prior = log_pi - (-torch.expm1(log_pi)).log()
        posterior = prior + evidence
        gates = torch.sigmoid(2 * (posterior + gate_noise.logit()))
        code = gates * (mean + torch.exp(log_variance / 2) * slab_noise)
        with harness.products():
            logits = dense(decoder, torch.cat([scores, code], -1), F.relu)
        gate_kl = posterior.sigmoid() * evidence + F.softplus(prior) - F.softplus(posterior)
        slab_kl = (mean.square() + log_variance.exp() - log_variance - 1) / 2
        stick_kl = (alpha / a - 1) * (0.5772157 + b.digamma() + 1 / b) + (a * b / alpha).log() + 1 / b - 1
        per_row = F.binary_cross_entropy_with_logits(logits, x, reduction="sum") + (gate_kl + slab_kl).sum()
        return per_row / len(x) + stick_kl.sum() / rows + F.cross_entropy(scores, label)

    minimise = harness.minimiser(1e-4, encoder, decoder, sticks)

    def uniform(*shape):
        return torch.empty(*harness.stack, *shape, device=DEVICE).uniform_(1e-4, 1 - 1e-4)

    def step():
        noise = uniform(units), uniform(128, units), torch.randn(*harness.stack, 128, units, device=DEVICE)
        minimise(loss(encoder, decoder, sticks, *harness.batch(128, images, labels), *noise))

    return step


def cfnet(harness, inputs, extractor, block, head, sizes, task_rate):
    """CF-Net's three updates. The cohort's features are computed once, for both updates that need them."""
    confounder, labels = torch.randn(len(inputs), device=DEVICE), torch.rand(len(inputs), device=DEVICE).round()
    predictor, adversary = harness.layers(*head), harness.layers(*head)

    def features(extractor, x):
        with harness.products():
            for layer in extractor:
                x = block(x, *layer)
        return x.flatten(1).float()

    @harness.function
    def squared_correlation(adversary, features, c):
        guess = dense(adversary, features, torch.tanh)[:, 0]
        guess, c = guess - guess.mean(), c - c.mean()
        return (guess * c).sum().square() / (guess.square().sum() * c.square().sum() + 1e-10)

    @harness.function
    def task_loss(extractor, predictor, x, y):
        return F.binary_cross_entropy_with_logits(dense(predictor, features(extractor, x), torch.tanh)[:, 0], y)

    cohort_features = harness.function(features)
    attack, defend = harness.minimiser(2e-4, adversary), harness.minimiser(2e-4, extractor)
    learn = harness.minimiser(task_rate, extractor, predictor)

    def step():
        x, c = harness.batch(sizes[1], inputs, confounder)
        seen = cohort_features(extractor, x)
        attack(-squared_correlation(adversary, seen.detach(), c))
        defend(squared_correlation(adversary, seen, c))
        learn(task_loss(extractor, predictor, *harness.batch(sizes[0], inputs, labels)))

    return step


def blobs(harness):
    def block(x, weight, bias):
        return F.max_pool2d(F.conv2d(x, weight, bias), 2).tanh()

    inputs, extractor = torch.randn(1024, 1, 32, 32, device=DEVICE), harness.layers(1, 2, 4, 8, kernel=(3, 3))
    return cfnet(harness, inputs, extractor, block, (32, 16, 1), (96, 192), 1e-4)


def mri(harness):
    def block(x, weight, bias, scale, offset):
        x = F.conv3d(x, weight, bias, padding=1).relu()
        return F.max_pool3d(F.batch_norm(x, None, None, scale, offset, training=True), 2)

    extractor = harness.layers(1, 16, 32, 64, 32, kernel=(3, 3, 3))
    for layer in extractor:
        layer += [harness.parameter(layer[1].shape[-1], fill=fill) for fill in (1.0, 0.0)]
    inputs = torch.randn(256, 1, 32, 64, 64, device=DEVICE)
    return cfnet(harness, inputs, extractor, block, (1024, 64, 32, 1), (64, 64), 2e-4)


def pictures(harness, rows=2000, size=64, climbs=3):
    """CF-Net's default recipe and network: one update on the task and the payoff, and a quick adversary."""
    images = torch.randint(256, (rows, 64, 64, 3), dtype=torch.uint8, device=DEVICE)
    confounder, labels = torch.randn(rows, device=DEVICE), torch.randint(2, (rows,), device=DEVICE)
    extractor = harness.layers(3, 16, 32, 64, 64, kernel=(4, 4)) + harness.layers(1024, 32)
    predictor, adversary = harness.layers(32, 2), harness.layers(32, 32, 2)

    def features(extractor, image):
        x = image.permute(0, 3, 1, 2) / 255
        with harness.products():
            for layer in extractor[:-1]:
                x = F.conv2d(x, *layer, stride=2, padding=1).relu()
            return F.linear(x.flatten(1), *extractor[-1]).relu().float()

    def within_classes(values, strata):
        return values - strata @ (strata.T @ values / strata.sum(0)[:, None].clamp(min=1))

    def guess(adversary, seen, strata):
        return (dense(adversary, seen, torch.tanh) * strata).sum(1, keepdim=True)

    @harness.function
    def loss(extractor, predictor, adversary, image, y, cohort, strata, c):
        seen = within_classes(features(extractor, cohort), strata)
        seen = seen * (seen.square().mean() + 1e-8).rsqrt()
        a, b = within_classes(guess(adversary, seen, strata), strata), within_classes(c[:, None], strata)
        payoff = (a * b).sum().square() / ((a.square().sum() + 0.03 * b.square().sum()) * b.square().sum() + 1e-10)
        return F.cross_entropy(dense(predictor, features(extractor, image), None), y) + 9 * payoff, seen.detach()

    @harness.function
    def squared_error(adversary, seen, strata, c):
        return (guess(adversary, seen, strata)[:, 0] - c).square().mean()

    learn, attack = harness.minimiser(4e-4, extractor, predictor), harness.minimiser(1e-2, adversary)

    def step():
        cohort, classes, c = harness.batch(size, images, labels, confounder)
        strata = F.one_hot(classes, 2).float()
        total, seen = loss(extractor, predictor, adversary, *harness.batch(size, images, labels), cohort, strata, c)
        learn(total)
        for _ in range(climbs):
            attack(squared_error(adversary, seen, strata, c))

    return step


WORKLOADS = {"cibp_vae": cibp_vae, "blobs": blobs, "pictures": pictures, "mri": mri}


def as_cuda_graph(step):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step()
    return graph.replay


def seconds_per_step(step, steps):
    start = time.perf_counter()
    for _ in range(steps):
        step()
    if GPU:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps


def step_times(workload, runs=1, tuned=False, precision="float32", steps=100):
    """Takes `steps` more steps, and yields the seconds for each step of each run."""
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    step = WORKLOADS[workload](Harness(runs, tuned, precision))
    if tuned and GPU:
        step = as_cuda_graph(step)
    while True:
        yield seconds_per_step(step, steps) / runs


def floor(workload):
    """One run-step's operations in products, and the bytes of its batches, parameters and moments."""
    harness = Harness(1, False, "float32")
    step = WORKLOADS[workload](harness)
    with FlopCounterMode(display=False) as counter:
        step()
    return {"operations": counter.get_total_flops(), "bytes": harness.update_bytes + harness.batch_bytes}
