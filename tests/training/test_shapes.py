import numpy as np

from tidygym.perception.objects import shape_classes
from tidygym.perception.onnx_model import OnnxModel
from tidygym.training.shapes.examples import generate_examples


def test_shipped_network_classifies_and_divides_held_out_shapes():
    examples = generate_examples(9, 1, "test")
    outputs = np.concatenate([shape_classes._load_model()(example.crop[None])[0] for example in examples])
    logits, merge_logits, *_ = np.split(outputs, np.cumsum(shape_classes.OUTPUT_SIZES)[:-1], axis=1)
    assert np.mean(logits.argmax(axis=1) == [example.class_index for example in examples]) > 0.7
    assert np.mean((merge_logits[:, 0] > 0) == [example.is_merged for example in examples]) > 0.85


def test_training_command_writes_loadable_model(run_cli, tmp_path):
    status, result, _ = run_cli("train", "shapes", "--out", tmp_path, "--minutes", 0.01, "--scenes", 1)
    assert status == 0
    crops = np.zeros(
        (1, shape_classes.CROP_SIZE, shape_classes.CROP_SIZE, shape_classes.CHANNEL_COUNT), np.uint8
    )
    outputs = OnnxModel(result["model"], shape_classes.FORMAT)(crops)[0]
    assert outputs.shape == (1, sum(shape_classes.OUTPUT_SIZES))
    assert np.isfinite(outputs).all()
