"""Convolution layers shared by the networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv(nn.Module):
    """A convolution with either batch norm or a bias. Its weight is stored as a matrix, as Muon requires."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        batch_norm: bool = True,
    ) -> None:
        super().__init__()
        self.shape, self.stride = (out_channels, kernel_size, kernel_size, in_channels), stride
        self.weight = nn.Parameter(
            torch.randn(out_channels, kernel_size * kernel_size * in_channels)
            / (kernel_size * in_channels**0.5)
        )
        self.norm = nn.BatchNorm2d(out_channels) if batch_norm else None
        self.bias = None if batch_norm else nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        x = functional.conv2d(
            x, self.weight.view(self.shape).permute(0, 3, 1, 2), self.bias, self.stride, self.shape[1] // 2
        )
        return self.norm(x) if self.norm else x

    def fuse_batch_norm(self) -> None:
        """Merge the batch norm into the weight and bias."""
        if self.norm:
            assert self.norm.running_var is not None and self.norm.running_mean is not None
            gain = (self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()).detach()
            self.weight = nn.Parameter(self.weight.detach() * gain[:, None])
            self.bias, self.norm = nn.Parameter(self.norm.bias.detach() - self.norm.running_mean * gain), None


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, second_kernel_size: int = 3) -> None:
        super().__init__()
        self.first, self.second = Conv(channels, channels), Conv(channels, channels, second_kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x).relu())).relu()


def fuse_batch_norms(network: nn.Module) -> None:
    """Merge the batch norm of every `Conv` in `network` into its weights, in place."""
    for module in network.modules():
        if isinstance(module, Conv):
            module.fuse_batch_norm()
