"""All that training changes: the model, the embeddings, their optimizers, and the best of them."""

from __future__ import annotations

import copy

import torch

from hopstore.table import Table
from hopstore.training.inputs import Inputs
from hopstore.training.model import Sage
from hopstore.training.optimizer import Adam
from hopstore.training.team import Team


class Weights:
    """Making it and each call are collective. `best_rows` are sharded as the embeddings are."""

    def __init__(self, model: Sage, inputs: Inputs, optimizer: Adam, team: Team) -> None:
        self.model, self.inputs, self._team = model, inputs, team
        self.optimizer = optimizer
        self.best = copy.deepcopy(model.net.state_dict())
        self.best_rows = {
            i: Table.zeros(each.weight.shape, comm=team.comm)
            for i, each in inputs.embeddings.items()
        }

    def minimize(self, loss: torch.Tensor) -> None:
        """Take one step down the gradient of the sum of all ranks' losses."""
        self.optimizer.minimize(loss, self._team.backward)
        for embedding in self.inputs.embeddings.values():
            embedding.step()

    def keep_as_best(self) -> None:
        self.best = copy.deepcopy(self.model.net.state_dict())
        for i, embedding in self.inputs.embeddings.items():
            self._copy(embedding.weight, self.best_rows[i])

    def return_to_best(self) -> None:
        self.model.net.load_state_dict(self.best)
        for i, embedding in self.inputs.embeddings.items():
            self._copy(self.best_rows[i], embedding.weight)

    def _copy(self, source: Table, target: Table) -> None:
        rows = torch.as_tensor(target.local()).copy_(torch.as_tensor(source.local()))
        if rows.is_cuda:
            torch.cuda.synchronize(rows.device)
        self._team.total(0)  # Ranks on a host read each other's rows without asking.
