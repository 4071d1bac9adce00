"""The papers' networks for 3D boxes in point clouds, in plain torch."""

from tidygym.perception.storage.networks.fcaf3d import Fcaf3d
from tidygym.perception.storage.networks.point_network import PointNetwork
from tidygym.perception.storage.networks.rsff import RsffNet
from tidygym.perception.storage.networks.votenet import VoteNet

POINT_NETWORKS: dict[str, type[PointNetwork]] = {"votenet": VoteNet, "rsff": RsffNet, "fcaf3d": Fcaf3d}
