import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from helpers.config import DEFAULT_MODEL
from helpers.features import siglip
from helpers.io import crop_center


def compute_cosines(first, second):
    return np.vecdot(first, second) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)


@pytest.mark.torch
def test_image_encoder_matches_transformers(face_pixels):
    from helpers.features.torch_backend import TorchBackbone

    crops = np.stack([crop_center(pixels, siglip.IMAGE_SIZE) for pixels in face_pixels[:2]])
    embeddings, patch_tokens = siglip.encode_images(crops)
    expected_embeddings, expected_tokens = map(
        np.asarray, TorchBackbone.from_pretrained(DEFAULT_MODEL, "cpu").encode_images(crops)
    )
    assert compute_cosines(embeddings, expected_embeddings).min() > 0.985
    assert np.median(compute_cosines(patch_tokens, expected_tokens)) > 0.97


@pytest.mark.torch
def test_text_encoder_matches_transformers():
    import torch
    from transformers import AutoModel

    from helpers.features.torch_backend import load_network

    texts = ["A photo of a woman."]
    token_ids = torch.tensor(siglip.tokenize_texts(texts))
    with torch.inference_mode():
        expected = load_network(AutoModel, DEFAULT_MODEL, "cpu").text_model(token_ids).pooler_output.numpy()
    assert compute_cosines(siglip.encode_texts(texts)[0], expected).min() > 0.99


def test_vision_graph_is_built_on_one_blas_thread(tmp_path, monkeypatch):
    def check_thread_count(_grid_size):
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {1}
        return {"model": np.arange(3)}

    monkeypatch.setenv("FICTITIOUS_FACES_CACHE", str(tmp_path))
    monkeypatch.setattr(siglip, "_create_session", lambda arrays: arrays["model"].tolist())
    monkeypatch.setattr(siglip, "_build_vision_graph", check_thread_count)
    with threadpool_limits(2):
        assert siglip.load_vision_session.__wrapped__(14) == [0, 1, 2]
    monkeypatch.setattr(siglip, "_build_vision_graph", lambda _: pytest.fail("the cache was not used"))
    assert siglip.load_vision_session.__wrapped__(14) == [0, 1, 2]
