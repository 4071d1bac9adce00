"""The visual agent's Transporter network. It correlates the features at a pick with the map to score places."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from tidygym.agents.learned.height_map import ANGLE_CHANNELS, HEIGHT_CHANNEL, LENGTH_UNIT, HeightMapGrid
from tidygym.training.layers import Conv, ResidualBlock

STRIDE = 2
_LEVEL_CHANNELS, _KEY_CHANNELS, _HIDDEN_SIZE, _PATCH_SIZE = (24, 48, 64, 96), 32, 128, 10
_PICK_COUNT, _PLACES_PER_PICK = 10, 4


def _create_mlp(in_features: int, out_features: int) -> nn.Module:
    first, second = nn.Linear(in_features, _HIDDEN_SIZE), nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE)
    return nn.Sequential(
        OrderedDict(
            first=first, a=nn.ReLU(), second=second, b=nn.ReLU(), out=nn.Linear(_HIDDEN_SIZE, out_features)
        )
    )


class Transporter(nn.Module):
    """Takes height maps (B, rows, columns, 8). Its outputs refer to cells of 2 × 2 pixels in row-major order."""

    def __init__(self, grid: HeightMapGrid) -> None:
        super().__init__()
        self.grid, self.columns = grid, grid.shape[1] // STRIDE
        c1, c2, c3, c4 = _LEVEL_CHANNELS
        self.enter = nn.ModuleList(
            [Conv(16, c1, 3, STRIDE), Conv(c1, c2, 3, 2), Conv(c2, c3, 3, 2), Conv(c3, c4, 3, 2)]
        )
        self.down = nn.ModuleList(
            [
                Conv(c1, c1),
                ResidualBlock(c2, 1),
                ResidualBlock(c3),
                nn.Sequential(ResidualBlock(c4), ResidualBlock(c4)),
            ]
        )
        self.whole = nn.Linear(c4, c4)
        self.lift = nn.ModuleList([Conv(c4, c3, 1), Conv(c3, c2, 1), Conv(c2, c1, 1)])
        self.up = nn.ModuleList([ResidualBlock(c3), ResidualBlock(c2, 1), Conv(c1, _KEY_CHANNELS)])
        self.pick_out, self.done_out = nn.Parameter(torch.zeros(2, 1, _KEY_CHANNELS)), nn.Linear(c4, 1)
        cell_feature_size = _KEY_CHANNELS + c2 + c3 + 4 * _PATCH_SIZE**2
        self.pick = _create_mlp(cell_feature_size, ANGLE_CHANNELS.stop + _KEY_CHANNELS + c2)
        self.place = _create_mlp(2 * cell_feature_size, ANGLE_CHANNELS.stop)
        self.middle = sum(map(sum, grid.height_ranges)) / 4 / LENGTH_UNIT if not grid.is_top_view else 0.0

    def run_trunk(self, maps: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return logits (B, 2, cells) of the next and of any remaining pick, done logits (B,) and feature maps."""
        x, head_inputs = self._prepare_inputs(maps)
        skips = []
        for input_conv, block in zip(self.enter, self.down, strict=True):
            skips.append(x := block(input_conv(x).relu()).relu())
        global_features = self.whole(x.amax((2, 3))).relu()
        x, levels = x + global_features[..., None, None], list[Tensor]()
        for projection, block, skip in zip(self.lift, self.up, skips[-2::-1], strict=True):
            x = block((skip + functional.interpolate(projection(x), scale_factor=2)).relu()).relu()
            levels.insert(0, x.permute(0, 2, 3, 1).flatten(1, 2).unflatten(1, x.shape[2:]))
        pick_logits = (levels[0].flatten(1, 2) @ self.pick_out[:, 0].T).mT.float()
        return pick_logits, self.done_out(global_features)[:, 0].float(), [*levels, head_inputs]

    def _prepare_inputs(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Return the U-Net input, and the heads' padded input (B, rows, columns, 4) of heights and colour change."""
        first_layer, second_layer = (
            maps.flatten(0, 2).T.contiguous().unflatten(1, maps.shape[:3]).float().div_(64).chunk(2)
        )
        heights = torch.stack([first_layer[0], second_layer[0]])
        valid = heights.sign()
        colors = ((first_layer[1:] - 2) * valid[0], (second_layer[1:] - 2) * valid[1])
        both_valid = valid[:1] * valid[1]
        height_change = (6 * heights.diff(dim=0)).tanh() * both_valid
        color_change = (colors[1] - colors[0]).abs().mean(0) * both_valid
        rows, columns = (torch.linspace(-1, 1, size, device=maps.device) for size in self.grid.shape)
        coordinates = [values.expand_as(both_valid) for values in (rows[:, None], columns.abs())]
        x = torch.cat(
            [heights, valid, (heights * 3 - 0.7).tanh(), *colors, height_change, color_change, *coordinates]
        )
        head_inputs = functional.pad(
            torch.cat([heights, valid[:1], 2 * color_change]), (_PATCH_SIZE // 2 - 1,) * 4
        )
        unet_inputs = x.flatten(1).T.contiguous().unflatten(0, maps.shape[:3]).permute(0, 3, 1, 2)
        return unet_inputs, head_inputs.permute(1, 2, 3, 0)

    def gather_cell_features(
        self, feature_maps: list[Tensor], image_indices: Tensor, cells: Tensor
    ) -> Tensor:
        """Return the heads' input features at `cells` (N,) of the images `image_indices` (N,)."""
        rows = cells // self.columns
        columns = cells % self.columns
        offsets = torch.arange(_PATCH_SIZE, device=cells.device)
        features = [
            level[image_indices, rows // 2**k, columns // 2**k].float()
            for k, level in enumerate(feature_maps[:3])
        ]
        v, u = STRIDE * rows[:, None, None] + offsets[:, None], STRIDE * columns[:, None, None] + offsets
        return torch.cat([*features, feature_maps[3][image_indices[:, None, None], v, u].flatten(1)], 1)

    def run_pick_head(self, pick_features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pick outputs and the kernels for `compute_place_logits`."""
        with torch.autocast(pick_features.device.type, enabled=False):
            outputs = self.pick(pick_features)
        pick_outputs, kernels = outputs[..., : ANGLE_CHANNELS.stop], outputs[..., ANGLE_CHANNELS.stop :]
        return self._add_height_offset(pick_outputs), kernels

    def compute_place_logits(self, feature_maps: list[Tensor], kernels: Tensor) -> Tensor:
        """Return logits (B, K, cells) for `kernels` (B, K, C)."""
        fine, coarse = (
            (level.flatten(1, 2) @ kernel.to(level.dtype).mT).mT.float().unflatten(2, level.shape[1:3])
            for kernel, level in zip(
                kernels.split([_KEY_CHANNELS, _LEVEL_CHANNELS[1]], 2), feature_maps, strict=False
            )
        )
        return (fine + functional.interpolate(coarse, scale_factor=2, mode="bilinear")).flatten(2)

    def run_place_head(self, pick_features: Tensor, place_features: Tensor) -> Tensor:
        with torch.autocast(pick_features.device.type, enabled=False):
            return self._add_height_offset(self.place(torch.cat([pick_features, place_features], -1)))

    def _add_height_offset(self, outputs: Tensor) -> Tensor:
        return outputs + self.middle * (
            torch.arange(ANGLE_CHANNELS.stop, device=outputs.device) == HEIGHT_CHANNEL
        )

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return, for one map, the done probability and the probabilities (K, M), picks and places of the top pairs.

        A side view ranks only the next pick, because each place depends on the objects stowed before it.
        A top-down view ranks all remaining picks.
        """
        pick_logits, done_logit, feature_maps = self.run_trunk(maps)
        pick_probabilities, pick_cells = self._find_peaks(
            pick_logits[:, int(self.grid.is_top_view)], _PICK_COUNT
        )
        pick_features = self.gather_cell_features(feature_maps, 0 * pick_cells[0], pick_cells[0])
        pick_outputs, kernels = self.run_pick_head(pick_features)
        place_probabilities, place_cells = self._find_peaks(
            self.compute_place_logits(feature_maps, kernels[None])[0], _PLACES_PER_PICK
        )
        place_features = self.gather_cell_features(
            feature_maps, 0 * place_cells.flatten(), place_cells.flatten()
        ).unflatten(0, place_cells.shape)
        place_outputs = self.run_place_head(pick_features[:, None].expand_as(place_features), place_features)
        places = self.convert_to_pixels(place_outputs, place_cells)
        return (
            done_logit.sigmoid(),
            pick_probabilities.mT * place_probabilities,
            self.convert_to_pixels(pick_outputs, pick_cells[0]),
            places,
        )

    def _find_peaks(self, logits: Tensor, peak_count: int) -> tuple[Tensor, Tensor]:
        """Return the probabilities, summed over 3 × 3 cells, and cells of the top `peak_count` local maxima."""
        probabilities = logits.softmax(1).unflatten(1, (1, -1, self.columns))
        window_sums = 9 * functional.avg_pool2d(probabilities, 3, 1, 1)
        return (
            (window_sums * (probabilities >= functional.max_pool2d(probabilities, 3, 1, 1)))
            .flatten(1)
            .topk(peak_count)
        )

    def convert_to_pixels(self, outputs: Tensor, cells: Tensor) -> Tensor:
        """Convert the first two channels of `outputs` from offsets within `cells` to map pixels."""
        cell_centers = (
            STRIDE * torch.stack([cells % self.columns, cells // self.columns], -1) + (STRIDE - 1) / 2
        )
        return torch.cat([outputs[..., :2] + cell_centers, outputs[..., 2:]], -1)
