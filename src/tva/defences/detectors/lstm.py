"""An LSTM on the differences of consecutive embeddings. On the embeddings themselves, it could learn identities."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tva.defences.detector import TINY, Detector, Examples
from tva.defences.signals import Signals

HIDDEN_SIZE, UPDATE_COUNT, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 16, 200, 64, 1e-2, 1e-2


class Network(nn.Module):
    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(input_size, HIDDEN_SIZE, batch_first=True), nn.Linear(HIDDEN_SIZE, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.lstm(inputs)[0].mean(1))[:, 0]


class Lstm(Detector):
    def fit(self, examples: Examples) -> None:
        self.state = {"typical": float(examples.clean.drift.mean()) + TINY}
        batches, attacked = examples.labelled()
        inputs, labels = torch.cat([self._compute_inputs(batch) for batch in batches]), torch.tensor(attacked).float()
        probabilities = torch.where(labels == 1, 1 / labels.sum(), 1 / (1 - labels).sum())
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            network = Network(inputs.shape[2])
            optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
            indices = torch.multinomial(probabilities, UPDATE_COUNT * BATCH_SIZE, replacement=True)
            for batch in indices.split(BATCH_SIZE):
                functional.binary_cross_entropy_with_logits(network(inputs[batch]), labels[batch]).backward()
                optimizer.step()
                optimizer.zero_grad()
        self.state["weights"] = {name: weight.tolist() for name, weight in network.state_dict().items()}

    @torch.no_grad()
    def score(self, sequences: Signals) -> np.ndarray:
        inputs = self._compute_inputs(sequences)
        network = Network(inputs.shape[2])
        network.load_state_dict({name: torch.tensor(weight) for name, weight in self.state["weights"].items()})
        return network(inputs).numpy()

    def _compute_inputs(self, sequences: Signals) -> Tensor:
        """Return each difference and its norm, in units of the mean clean drift."""
        differences = np.concatenate([np.diff(sequences.embeddings, axis=1), sequences.drift[..., None]], axis=2)
        return torch.from_numpy(differences / self.state["typical"]).float()


build = Lstm
