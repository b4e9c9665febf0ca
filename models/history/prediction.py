"""The whole computation of a day in torch, from which the exported graph is made too."""

from functools import partial

import torch
from torch import Tensor, nn

from models.device import OnDevice, as_tensor
from models.history.analogues import EarlierDays
from models.history.features import Features, Past
from models.history.memory import Inputs
from models.history.model import HistoryModel
from models.history.network import Corrector
from models.interface import Floats

# Ground that was never seen could hold a town, so its sigma grows by this many times itself.
_UNSEEN_WIDENING = 2.5


class Predictor(nn.Module):
    def __init__(self, network: Corrector) -> None:
        super().__init__()
        self.network = network
        self.is_local = bool(network.is_local)
        self.widening = _UNSEEN_WIDENING * bool(network.doubts_unseen)

    def forward(self, *tensors: Tensor) -> Tensor:
        x = Inputs(*tensors)
        # Rounding can leave a weight just under zero, once its days have gone.
        past = Past(x.totals, x.weights.relu(), x.square_total)
        features = Features.of(
            x.no2, past, x.trust, x.quality, x.typical if self.is_local else None
        )
        earlier = EarlierDays(x.pooled_shares, x.pooled_totals, x.pooled_squares, x.ages_days)
        value, sigma = self.network(self.network.analogues(features, earlier), x.reduced_prior)
        return torch.cat([value, sigma * (1 + self.widening * features.unseen)])


def as_model(network: Corrector, device: torch.device | None = None) -> HistoryModel:
    return HistoryModel(
        partial(_predict, OnDevice(Predictor(network), device)), network.state_dict()
    )


def _predict(prediction: OnDevice[Predictor], inputs: Inputs[Floats]) -> Floats:
    return prediction.run(lambda own, device: own(*(as_tensor(x, device) for x in inputs)))
