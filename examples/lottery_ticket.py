"""A lottery-ticket experiment on LeNet-300-100.

Each round prunes the smallest trained weights. What is left trains twice: rewound to its first
initial weights (the ticket), and from new random ones (the control).
"""

import numpy as np

import pylenet
from pylenet.layers import Dense, Flatten, ReLU

(x, y), test = pylenet.datasets.load("sample")
PRUNED = ["1.weight", "3.weight"]  # the output layer stays whole


def build(seed):
    layers = [Flatten(), Dense(300), ReLU(), Dense(100), ReLU(), Dense(10)]
    return pylenet.Sequential(layers, seed=seed, init="glorot")


def train(model):
    model.fit(x, y, epochs=5, optimizer=pylenet.optim.Adam(0.002), verbose=False)
    return model.evaluate(*test).accuracy


ticket = build(seed=0)
initial = ticket.state_dict()
print(f"unpruned: {train(ticket):.1%}\nweights left  ticket  control")

for halvings in range(1, 7):
    sizes = {key: np.abs(ticket.state_dict()[key]) for key in PRUNED}
    masks = {key: size > np.quantile(size, 1 - 0.5**halvings) for key, size in sizes.items()}
    ticket.prune(masks)
    ticket.load_state_dict(initial)  # rewinds; the pruned weights stay zero
    control = build(seed=halvings)
    control.prune(masks)

    scores = train(ticket), train(control)
    left = np.concatenate([ticket.state_dict()[key].ravel() != 0 for key in PRUNED]).mean()
    print(f"{left:12.1%}  {scores[0]:6.1%}  {scores[1]:7.1%}")
