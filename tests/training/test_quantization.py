import numpy as np
import torch
from torch import nn

from tidygym.perception.onnx_model import OnnxModel
from tidygym.training.onnx_files import export_network
from tidygym.training.quantization import LEVELS, quantize_matrix, quantize_network


def test_error_compensation_beats_rounding_on_correlated_inputs():
    generator = torch.manual_seed(0)
    inputs = torch.randn(2000, 20, generator=generator) @ torch.randn(20, 200, generator=generator)
    weight, errors = torch.randn(30, 200, generator=generator), []
    for covariance in (inputs.T.cov(), torch.eye(200)):
        codes, row_scales, column_scales = quantize_matrix(weight, covariance)
        errors.append((inputs @ (row_scales * LEVELS[codes] * column_scales - weight).T).norm())
    assert errors[0] < 0.5 * errors[1] < 0.06 * (inputs @ weight.T).norm()


def test_quantized_network_exports_at_four_bits_with_the_same_outputs(tmp_path):
    torch.manual_seed(0)
    network, images = nn.Sequential(nn.Conv2d(64, 256, 3)), torch.rand(1, 64, 12, 12)
    weights = quantize_network(network, lambda: network(images))
    export_network(network, (images,), tmp_path / "a.onnx", {"format": "test"}, None, weights)
    (actual,) = OnnxModel(tmp_path / "a.onnx", "test")(images.numpy())
    assert np.allclose(actual, network(images).detach(), atol=2e-3)
    assert (tmp_path / "a.onnx").stat().st_size < 0.6 * network[0].weight.numel()
