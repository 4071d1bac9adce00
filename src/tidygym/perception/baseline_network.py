"""What the papers' networks have in common: their interface for training, their model file and their device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tidygym.errors import InputError
from tidygym.io.checkpoints import load_checkpoint, save_checkpoint
from tidygym.perception.onnx_model import TRAINING_ITEMS_KEY


@dataclass(frozen=True)
class NetworkSpec:
    """`name` is the value of `--model`, `size` is "small" or "paper", and `modules` are RSFF-Net's.

    `is_legacy` selects the layers of tidygym 0.1.0. `is_pretrained` downloads ImageNet weights for the backbone.
    """

    name: str
    size: str
    classes: Sequence[str]
    modules: Sequence[str] = ()
    is_legacy: bool = False
    is_pretrained: bool = False


class BaselineNetwork(nn.Module):
    """A network that is trained by `compute_losses(network(inputs), targets)`."""

    batch_size: int
    learning_rate: float

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.spec = spec
        self.training_items: str | None = None

    def compute_losses(self, outputs: Any, targets: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    def convert_to_tensors(self, arrays: Any) -> Any:
        """Return `arrays`, an array or nested lists and named tuples of them, on this network's device."""
        if isinstance(arrays, np.ndarray):
            return torch.from_numpy(arrays).to(next(self.parameters()).device)
        if isinstance(arrays, list):
            return [*map(self.convert_to_tensors, arrays)]
        return type(arrays)(*map(self.convert_to_tensors, arrays)) if isinstance(arrays, tuple) else arrays


def select_accelerator() -> torch.device:
    """Return CUDA's or Apple's GPU if there is one, and otherwise the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def save_network(network: BaselineNetwork, path: Path) -> None:
    spec = network.spec
    header = {"network": spec.name, "size": spec.size, "classes": [*spec.classes], "modules": [*spec.modules]}
    contents = {"is_legacy": spec.is_legacy, TRAINING_ITEMS_KEY: network.training_items}
    save_checkpoint(path, header | contents | {"model": network.state_dict()})


def load_network[T: BaselineNetwork](path: Path, network_classes: Mapping[str, type[T]]) -> T:
    """Return the network in `path`, ready for inference. Its name must be a key of `network_classes`."""
    contents = load_checkpoint(path)
    if "classes" not in contents:
        raise InputError(f"{path} is a training checkpoint; give the finished run's model file")
    # A file of tidygym 0.1.0 has no name.
    if (
        name := contents.get("network", "rsff" if contents.get("modules") else "votenet")
    ) not in network_classes:
        raise InputError(f"{path} is a {name} model; this command takes {', '.join(network_classes)}")
    try:
        arguments = (contents[key] for key in ("size", "classes", "modules"))
        spec = NetworkSpec(name, *arguments, is_legacy=contents.get("is_legacy", True))  # type: ignore[misc]
        network = network_classes[name](spec)
        network.load_state_dict(contents["model"])
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{path} lacks the layers of a {name} model ({type(error).__name__})") from None
    network.training_items = contents.get(TRAINING_ITEMS_KEY)
    return network.eval().to(select_accelerator())
