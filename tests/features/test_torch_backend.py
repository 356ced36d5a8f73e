import json

import numpy as np
import pytest

import helpers
from helpers import InputError, load_samples, signatures_of
from helpers.config import Options
from helpers.errors import SampleStatus
from helpers.features import build_extractor, extraction, hub, load_pretrained_classifier

pytestmark = pytest.mark.torch

TEXT_CONFIG = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION_CONFIG = TEXT_CONFIG | {"image_size": 32, "patch_size": 8}
PREPROCESSOR_CONFIG = {"size": {"shortest_edge": 32}, "image_mean": [0.4] * 3, "image_std": [0.2] * 3}
# Each architecture's configuration and patch count.
BACKBONES = {
    "CLIP": ({"vision_config": VISION_CONFIG, "text_config": TEXT_CONFIG, "projection_dim": 16}, 16),
    "Siglip": ({"vision_config": VISION_CONFIG, "text_config": TEXT_CONFIG}, 16),
    "Dinov2WithRegisters": (VISION_CONFIG | {"num_register_tokens": 4}, 16),
    "Swin": ({"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}, 16),
    "ResNet": ({"embedding_size": 8, "hidden_sizes": [16], "depths": [1]}, 64),
}


def save_backbone(architecture, directory):
    import transformers

    config = getattr(transformers, f"{architecture}Config")(**BACKBONES[architecture][0])
    getattr(transformers, f"{architecture}Model")(config).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR_CONFIG))


@pytest.mark.parametrize("architecture", BACKBONES)
def test_backbone_returns_only_patch_tokens_at_its_input_size(face_pixels, tmp_path, architecture):
    from helpers.features.torch_backend import TorchBackbone

    save_backbone(architecture, tmp_path)
    _, patch_tokens = TorchBackbone.from_pretrained(str(tmp_path)).encode_images(np.zeros((1, 32, 32, 3), np.uint8))
    assert patch_tokens.shape == (1, BACKBONES[architecture][1], 16)
    assert signatures_of(face_pixels[:2], model=tmp_path).shape == (2, 48)


def test_backbone_requires_preprocessor_config(tmp_path):
    with pytest.raises(InputError, match="no preprocessor_config.json"):
        build_extractor(Options(model=tmp_path))


def test_custom_backbone_has_no_outlier_threshold(tmp_path):
    save_backbone("ResNet", tmp_path)
    assert np.isinf(build_extractor(Options(model=tmp_path)).spec.outlier_threshold)


def test_pretrained_classifier_scores_main_face(face_pixels, tmp_path):
    import transformers

    config = transformers.ViTConfig(**VISION_CONFIG, id2label={0: "female", 1: "male"})
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    processor_config = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor_config))
    extractor, label_names = load_pretrained_classifier(str(tmp_path), "cpu")
    samples = load_samples([face_pixels[0], face_pixels[0][..., ::-1], np.zeros_like(face_pixels[0])])
    batch = extractor.extract_features(samples.pictures)
    assert label_names == ["female", "male"]
    assert batch.status.tolist() == [SampleStatus.OK, SampleStatus.OK, SampleStatus.NO_FACE]
    np.testing.assert_allclose(batch.features.sum(1), [1, 1, 0], atol=1e-6)


def test_resolve_device_falls_back_to_cpu(capsys):
    import torch

    from helpers.features.torch_backend import resolve_device

    missing_device = "mps" if torch.cuda.is_available() else "cuda"
    resolve_device.cache_clear()
    assert resolve_device(missing_device).type == "cpu"
    assert f"cannot use {missing_device}" in capsys.readouterr().err


def test_batched_torch_path_gives_default_labels(face_pixels, monkeypatch):
    images = [*face_pixels[:2], np.zeros_like(face_pixels[0]), np.hstack(face_pixels[2:4])]
    expected = helpers.label("london", images)
    monkeypatch.setattr(hub, "has_torch_gpu", lambda: True)
    auditor = helpers.Auditor("london")
    auditor.update(images)
    result = auditor.compute()
    assert auditor.pipeline.extractor.metadata["precision"] != "int8"
    assert result.labels["sample"].equals(expected.labels["sample"])
    is_clear = expected.labels["probability"] > 0.7
    assert is_clear.sum() >= 6
    assert result.labels["label"][is_clear].equals(expected.labels["label"][is_clear])
    np.testing.assert_allclose(result.probabilities["probability"], expected.probabilities["probability"], atol=0.1)


def test_features_depend_on_neither_batch_nor_worker_processes(face_pixels, tmp_path, monkeypatch):
    save_backbone("Siglip", tmp_path)
    expected = np.vstack([signatures_of([pixels], model=tmp_path) for pixels in face_pixels[:6]])
    monkeypatch.setattr(extraction, "MIN_IMAGES_FOR_PROCESSES", 0)
    np.testing.assert_array_equal(signatures_of(face_pixels[:6], model=tmp_path), expected)
