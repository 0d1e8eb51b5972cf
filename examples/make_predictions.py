"""Write predictions.csv: a made-up classifier that routes support tickets to four teams.

The classifier is overconfident, and knows less about tickets that came by phone. A few tickets
were filed under the wrong team, and the newest have not been routed yet.
"""

import csv
from pathlib import Path

import numpy as np

TEAMS = ["billing", "delivery", "returns", "technical"]
FREQUENCIES = [0.4, 0.3, 0.2, 0.1]
SIGNAL = {"email": 2.1, "chat": 1.8, "phone": 1.0}
OVERCONFIDENCE = 1.7
TICKETS, MISFILED, UNLABELLED = 1200, 4, 12


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def tickets(random):
    misfiled = random.choice(TICKETS, MISFILED, replace=False)
    for index in range(TICKETS + UNLABELLED):
        channel = random.choice(list(SIGNAL), p=[0.5, 0.3, 0.2])
        team = random.choice(len(TEAMS), p=FREQUENCIES)
        features = random.normal(size=len(TEAMS))
        features[team] += SIGNAL[channel]
        logits = np.log(FREQUENCIES) + SIGNAL[channel] * features
        predicted = softmax(OVERCONFIDENCE * logits)
        team = logits.argmin() if index in misfiled else team
        label = TEAMS[team] if index < TICKETS else ""
        probabilities = (f"{probability:.6g}" for probability in predicted)
        yield [f"T{1001 + index}", channel, label, TEAMS[predicted.argmax()], *probabilities]


if __name__ == "__main__":
    with Path(__file__).with_name("predictions.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["ticket", "channel", "label", "predicted", *(f"p_{t}" for t in TEAMS)])
        writer.writerows(tickets(np.random.default_rng(3)))
