"""The papers' networks for boxes and for label images. They take colour alone."""

from tidygym.perception.objects.networks.fcn import Fcn
from tidygym.perception.objects.networks.frrn import Frrn
from tidygym.perception.objects.networks.image_network import ImageNetwork
from tidygym.perception.objects.networks.segnet import SegNet
from tidygym.perception.objects.networks.ssd import Ssd
from tidygym.perception.objects.networks.yolov5 import YoloV5

IMAGE_NETWORKS: dict[str, type[ImageNetwork]] = {
    "ssd": Ssd,
    "yolov5": YoloV5,
    "fcn": Fcn,
    "segnet": SegNet,
    "frrn": Frrn,
}
