"""What a member costs over a bare PyTorch loop with the same batches: python -m benchmarks.neural

Both predict each batch of simulated rows and then learn it, on one thread. The bare loop neither scales nor
checks anything. The member has its defaults, and gets the shortest tapes that a busy worker cuts.

A run is timed whole, in the process's CPU time: building the network, growing it for new classes, and
whatever the garbage collector does meanwhile. Only imports are left out, by one short run beforehand.
"""

import argparse
import time

import numpy as np
import torch
from torch import nn

from tailrace.engine.voting import STEPS_PER_DECISION
from tailrace.learners import NeuralClassifier
from tailrace.learners.base import tape_of
from tailrace.learners.neural.models import perceptron
from tailrace.learners.tape import Layout, Span

N_CLASSES = 10
OPTIMIZERS = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}
MOMENTUM = {"momentum": 0.9}


def convolutional(n_inputs, n_outputs):
    first = [nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU()]
    second = [nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2)]
    return nn.Sequential(*first, *second, nn.Linear(32 * 4 * 4, n_outputs))


def wide(n_inputs, n_outputs):
    return perceptron(n_inputs, n_outputs, hidden=[512, 256])


CASES = [
    ("Default, 64-256-10", perceptron, 64, "adam", {}, 32),
    ("Default, 64-256-10", perceptron, 64, "sgd", {}, 10),
    ("Default, 64-256-10", perceptron, 64, "sgd", MOMENTUM, 10),
    ("Two convolutions on 8 by 8", convolutional, 64, "adam", {}, 32),
    ("384-512-256-10", wide, 384, "adam", {}, 32),
]


def bare(x, y, network, optimizer, settings, batch_size):
    module, answers = network(x.shape[1], N_CLASSES), np.empty((len(y), N_CLASSES))
    descent = OPTIMIZERS[optimizer](module.parameters(), lr=0.003, **settings)
    for start in range(0, len(y), batch_size):
        rows = slice(start, start + batch_size)
        inputs = torch.from_numpy(x[rows]).float()
        module.eval()
        with torch.no_grad():
            answers[rows] = module(inputs).softmax(1).numpy()
        module.train()
        descent.zero_grad()
        nn.functional.cross_entropy(module(inputs), torch.from_numpy(y[rows])).backward()
        descent.step()


def member(x, y, network, optimizer, settings, batch_size):
    layout = Layout("multiclass", x.shape[1], 0, 1, vectors=(Span("x", 0, x.shape[1:]),))
    descent = {"optimizer": {"use": optimizer, "with": settings}, "learning_rate": 0.003}
    model = NeuralClassifier(network, batch_size=batch_size, seed=1, **descent).new_model(layout)
    tape = tape_of(x, np.zeros((len(y), 0), np.int32), y.astype(float))
    votes, notes = np.empty((len(y), 1, N_CLASSES)), np.empty((len(y), 0), np.float32)
    for start in range(0, len(tape.rows), STEPS_PER_DECISION):
        steps = slice(start, start + STEPS_PER_DECISION)
        model.play(tape._replace(rows=tape.rows[steps], labels=tape.labels[steps]), notes, votes, 0)
        assert not model.errors


def seconds_of(run, *arguments):
    began = time.process_time()
    run(*arguments)
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=9_600, help="of each run")
    parser.add_argument("--pairs", type=int, default=6, help="runs of each side; all are counted")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    torch.set_num_threads(1)
    print("| Network | Optimiser | Batch | Bare, µs a row | Member, µs a row | Added | Range over pairs |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, network, width, optimizer, settings, batch_size in CASES:
        y = np.resize(np.arange(N_CLASSES), options.rows)
        x = rng.normal(size=(len(y), width)) + 0.1 * rng.normal(size=(N_CLASSES, width))[y]
        case, seconds = (network, optimizer, settings, batch_size), {bare: [], member: []}
        for run in seconds:
            run(x[:64], y[:64], *case)
        for pair in range(options.pairs):
            for run in (member, bare) if pair % 2 else (bare, member):
                seconds[run].append(seconds_of(run, x, y, *case))
        theirs, ours = (1e6 * np.array(seconds[run]) / len(y) for run in (bare, member))
        added = ours / theirs - 1
        cells = [name, " with ".join([optimizer, *settings]), batch_size]
        cells += [f"{theirs.mean():.1f}", f"{ours.mean():.1f}", f"{ours.sum() / theirs.sum() - 1:+.0%}"]
        print("|", " | ".join(map(str, cells)), f"| {added.min():+.0%} to {added.max():+.0%} |", flush=True)


if __name__ == "__main__":
    main()
