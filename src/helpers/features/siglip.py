"""The default network, SigLIP, in int8 on ONNX Runtime. It needs no PyTorch.

The graph is built from the published weights, and cached. tests/features/test_siglip.py compares it with transformers.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import safe_open
from threadpoolctl import threadpool_limits

from helpers.config import DEFAULT_MODEL
from helpers.features.hub import fetch_model_file, get_model_revision
from helpers.io import Arrays, compute_hash, get_cache_directory, hash_source_files, load_or_compute
from helpers.parallel import map_batches

if TYPE_CHECKING:
    from helpers.features.onnx_graph import GraphBuilder

type WeightLoader = Callable[[str], np.ndarray]

IMAGE_SIZE = 224
PATCH_SIZE = 16
HIDDEN_SIZE = 768
HEAD_COUNT = 12
LAYER_COUNT = 12
TEXT_LENGTH = 64
EOS_TOKEN_ID = 1
NORM_EPSILON = 1e-6
ATTENTION_SCALE = (HIDDEN_SIZE / HEAD_COUNT) ** -0.5
GELU_MINIMUM = -0.171
HADAMARD_SIZE = 128

_CODE_HASH = hash_source_files("features/siglip.py", "features/onnx_graph.py")
_session_lock = threading.Lock()


def encode_images(crops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the embeddings (n, 768) and the patch tokens (n, n_patches, 768) of square uint8 crops."""
    grid_size = crops.shape[1] // PATCH_SIZE
    with _session_lock:
        session = load_vision_session(grid_size)
    patch_grids = crops.reshape(-1, grid_size, PATCH_SIZE, grid_size, PATCH_SIZE, 3).swapaxes(2, 3)
    inputs = patch_grids.reshape(len(crops), grid_size**2, -1)
    outputs = [_run_session(session, patches / np.float32(127.5) - 1) for patches in inputs]
    embeddings, patch_tokens = zip(*outputs, strict=True)
    return np.concatenate(embeddings), np.stack(patch_tokens)


def encode_texts(texts: list[str]) -> tuple[np.ndarray, float]:
    """Return the embeddings (n, 768), and the scale that turns a cosine similarity into a logit."""
    graph = _create_graph()
    load_weight = functools.partial(_load_tensor, "text_model.")
    token_embeddings = load_weight("embeddings.token_embedding.weight")[tokenize_texts(texts)]
    inputs = _center_and_rotate(token_embeddings + load_weight("embeddings.position_embedding.weight"))
    tokens = _add_encoder(graph, graph.input_name, "text_model.", "final_layer_norm", TEXT_LENGTH)
    output = graph.add_linear(graph("Gather", tokens, [-1]), load_weight("head.weight").T, load_weight("head.bias"))
    session = _create_session(graph.export_arrays([TEXT_LENGTH, HIDDEN_SIZE], [output]))

    def encode_batch(batch: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [_run_session(session, text_input)[0][0] for text_input in batch]

    embeddings = np.concatenate(list(map_batches(encode_batch, list(inputs), 4)))
    return embeddings, float(np.exp(_load_tensor("", "logit_scale")[0]))


def tokenize_texts(texts: list[str]) -> np.ndarray:
    """Return token ids (n, TEXT_LENGTH), padded with EOS as in training. The network pools the last position."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(fetch_model_file(DEFAULT_MODEL, "tokenizer.json")))
    # tokenizers 1.0 encodes through a compiled tokenizer; transformers still requires 0.23, which has none.
    encoder = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    token_ids = np.full((len(texts), TEXT_LENGTH), EOS_TOKEN_ID)
    for row, text in zip(token_ids, texts, strict=True):
        text_ids = encoder.encode(text, add_special_tokens=False).ids[: TEXT_LENGTH - 1]
        row[: len(text_ids)] = text_ids
    return token_ids


@functools.cache
def load_vision_session(grid_size: int) -> Any:
    """Load the image encoder for crops of `grid_size` × `grid_size` patches."""
    key = compute_hash(_CODE_HASH, get_model_revision(DEFAULT_MODEL), grid_size)
    build_graph = functools.partial(_build_vision_graph, grid_size)
    # BLAS rounds differently on several threads, which would move some weights to the next int8 level.
    with threadpool_limits(1, user_api="blas"):
        return _create_session(load_or_compute(get_cache_directory() / "graphs", lambda: key, build_graph))


def _build_vision_graph(grid_size: int) -> Arrays:
    graph = _create_graph()
    load_weight = functools.partial(_load_tensor, "vision_model.embeddings.")
    # A smaller crop uses the nearest position embeddings of the full grid. Interpolating them is far less accurate.
    full_grid_size = IMAGE_SIZE // PATCH_SIZE
    nearest_indices = ((np.arange(grid_size) + 0.5) * full_grid_size / grid_size).astype(int)
    position_ids = (nearest_indices[:, None] * full_grid_size + nearest_indices).ravel()
    weight = load_weight("patch_embedding.weight").transpose(2, 3, 1, 0).reshape(-1, HIDDEN_SIZE)
    bias = load_weight("position_embedding.weight")[position_ids] + load_weight("patch_embedding.bias")
    x = graph.add_linear(graph.input_name, _center_and_rotate(weight), _center_and_rotate(bias))
    tokens = _add_encoder(graph, x, "vision_model.", "post_layernorm", grid_size**2)
    return graph.export_arrays([grid_size**2, PATCH_SIZE**2 * 3], [_add_attention_pooling(graph, tokens), tokens])


def _create_graph() -> GraphBuilder:
    from helpers.features.onnx_graph import GraphBuilder

    return GraphBuilder()


def _create_session(arrays: Arrays) -> Any:
    """Create a single-threaded session, since parallelism over images scales better than within one."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # In case the caller imported onnxruntime before this package.
    names = [name for name in arrays if name != "model"]
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(arrays[name]) for name in names]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_external_initializers(names, values)
    return onnxruntime.InferenceSession(arrays["model"].tobytes(), options, ["CPUExecutionProvider"])


def _run_session(session: Any, x: np.ndarray) -> list[np.ndarray]:
    return session.run(None, {session.get_inputs()[0].name: x})


def _load_tensor(prefix: str, name: str) -> np.ndarray:
    # Reopened for each tensor, so that the mapped pages do not stay resident.
    with safe_open(fetch_model_file(DEFAULT_MODEL, "model.safetensors"), "np") as file:
        return file.get_tensor(prefix + name)


def _add_encoder(graph: GraphBuilder, x: str, prefix: str, final_norm: str, token_count: int) -> str:
    for index in range(LAYER_COUNT):
        x = _add_layer(graph, x, functools.partial(_load_tensor, f"{prefix}encoder.layers.{index}."), token_count)
    inverse_rotation = _rotate_channels(np.diag(_load_tensor(prefix, f"{final_norm}.weight"))).T
    return graph.add_linear(_add_rms_norm(graph, x), inverse_rotation, _load_tensor(prefix, f"{final_norm}.bias"))


def _add_layer(graph: GraphBuilder, x: str, load_weight: WeightLoader, token_count: int) -> str:
    def add_input_projection(residual: str, norm: str, *names: str) -> str:
        """Fuse a layer norm with the linear layers that follow it."""
        weight = np.concatenate([load_weight(f"{name}.weight") for name in names])
        bias = np.concatenate([load_weight(f"{name}.bias") for name in names]) + weight @ load_weight(f"{norm}.bias")
        fused_weight = _rotate_channels(weight * load_weight(f"{norm}.weight")).T
        return graph.add_quantized_linear(_add_rms_norm(graph, residual), fused_weight, bias)

    def add_output_projection(activations: str, name: str, minimum: float | None = None) -> str:
        weight = _center_and_rotate(load_weight(f"{name}.weight").T)
        return graph.add_quantized_linear(activations, weight, _center_and_rotate(load_weight(f"{name}.bias")), minimum)

    qkv = add_input_projection(x, "layer_norm1", "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    qkv = graph("Transpose", graph("Reshape", qkv, [token_count, 3, HEAD_COUNT, -1]), perm=[1, 2, 0, 3])
    queries, keys, values = (graph("Gather", qkv, index) for index in range(3))
    scores = graph("Mul", graph("MatMul", queries, graph("Transpose", keys, perm=[0, 2, 1])), ATTENTION_SCALE)
    context = graph("Transpose", graph("MatMul", graph("Softmax", scores), values), perm=[1, 0, 2])
    context = graph("Reshape", context, [token_count, HIDDEN_SIZE])
    x = graph("Add", x, add_output_projection(context, "self_attn.out_proj"))
    activations = graph("FastGelu", add_input_projection(x, "layer_norm2", "mlp.fc1"))
    return graph("Add", x, add_output_projection(activations, "mlp.fc2", GELU_MINIMUM))


def _add_attention_pooling(graph: GraphBuilder, tokens: str) -> str:
    """Add attention with one learned query, which is constant and so is folded into the key weights."""
    load_weight = functools.partial(_load_tensor, "vision_model.head.")

    def add_dense(x: str, name: str) -> str:
        return graph.add_linear(x, load_weight(f"{name}.weight").T, load_weight(f"{name}.bias"))

    qkv_weights = load_weight("attention.in_proj_weight").reshape(3, HEAD_COUNT, -1, HIDDEN_SIZE)
    query_weight, key_weight, value_weight = qkv_weights
    query_bias, _, value_bias = load_weight("attention.in_proj_bias").reshape(3, HEAD_COUNT, -1)
    query = (query_weight @ load_weight("probe").ravel() + query_bias) * ATTENTION_SCALE
    attention = graph("Softmax", graph("MatMul", tokens, np.einsum("hd,hdc->ch", query, key_weight)), axis=0)
    means = graph("Reshape", graph("MatMul", graph("Transpose", attention), tokens), [HEAD_COUNT, 1, HIDDEN_SIZE])
    values = graph.add_linear(means, value_weight.swapaxes(1, 2), value_bias[:, None])
    x = add_dense(graph("Reshape", values, [1, HIDDEN_SIZE]), "attention.out_proj")
    norm_parameters = (load_weight("layernorm.weight"), load_weight("layernorm.bias"))
    normalized_x = graph("LayerNormalization", x, *norm_parameters, epsilon=NORM_EPSILON)
    return graph("Add", x, add_dense(graph("FastGelu", add_dense(normalized_x, "mlp.fc1")), "mlp.fc2"))


def _add_rms_norm(graph: GraphBuilder, x: str) -> str:
    """Add an RMS norm, which equals an unweighted layer norm because the residual stream is centered."""
    return graph("SimplifiedLayerNormalization", x, np.ones(HIDDEN_SIZE), epsilon=NORM_EPSILON, axis=-1)


def _center_and_rotate(rows: np.ndarray) -> np.ndarray:
    """Map a term of the residual stream to its stored basis. Layer norms ignore the mean."""
    return _rotate_channels(rows - rows.mean(-1, keepdims=True))


def _rotate_channels(rows: np.ndarray) -> np.ndarray:
    """Apply a Hadamard rotation, which preserves the output but leaves no outlier channel to quantize."""
    return (rows.reshape(-1, HADAMARD_SIZE) @ _build_hadamard_matrix()).reshape(rows.shape)


@functools.cache
def _build_hadamard_matrix() -> np.ndarray:
    indices = np.arange(HADAMARD_SIZE)
    return ((-1.0) ** np.bitwise_count(indices[:, None] & indices) / np.sqrt(HADAMARD_SIZE)).astype(np.float32)
