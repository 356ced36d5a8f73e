"""Find the positive prompt in a ComfyUI graph. Only known node types are followed, so the result is never a guess."""

from typing import Any

from helpers.errors import InputError

type Node = tuple[str, dict[str, Any]]

MAX_TRAVERSED_LINKS = 1000
MAX_NODE_TYPE_LENGTH = 60
# Nodes that only configure a sampler, such as KSamplerSelect, have none of these inputs.
SAMPLER_INPUTS = {"positive", "guider", "latent_image", "basic_pipe", "pipe"}
# The inputs that determine the text of output 0, by node type.
SOURCE_INPUTS = {
    "BasicGuider": ("conditioning",),
    "CFGGuider": ("positive",),
    "PerpNegGuider": ("positive",),
    "DualCFGGuider": ("cond1",),
    "FluxGuidance": ("conditioning",),
    "FluxDisableGuidance": ("conditioning",),
    "ReferenceLatent": ("conditioning",),
    "ControlNetApply": ("conditioning",),
    "StyleModelApply": ("conditioning",),
    "unCLIPConditioning": ("conditioning",),
    "ConditioningSetArea": ("conditioning",),
    "ConditioningSetAreaPercentage": ("conditioning",),
    "ConditioningSetMask": ("conditioning",),
    "ConditioningSetTimestepRange": ("conditioning",),
    "ConditioningCombine": ("conditioning_1", "conditioning_2"),
    "ConditioningConcat": ("conditioning_to", "conditioning_from"),
    "CLIPTextEncode": ("text",),
    "CLIPTextEncodeSDXL": ("text_g", "text_l"),
    "CLIPTextEncodeSDXLRefiner": ("text",),
    "CLIPTextEncodeFlux": ("t5xxl", "clip_l"),
    "CLIPTextEncodeSD3": ("t5xxl", "clip_g", "clip_l"),
    "TextEncodeQwenImageEdit": ("prompt",),
    "TextEncodeQwenImageEditPlus": ("prompt",),
    "PrimitiveNode": ("value",),
    "PrimitiveString": ("value",),
    "PrimitiveStringMultiline": ("value",),
    "String Literal": ("string",),
    "StringConstant": ("string",),
    "StringConstantMultiline": ("string",),
    "Text Multiline": ("text",),
}
# These node types pass `positive` to output 0 and `negative` to output 1.
PAIRED_NODE_TYPES = {
    "ControlNetApplyAdvanced",
    "ControlNetApplySD3",
    "ControlNetInpaintingAliMamaApply",
    "InpaintModelConditioning",
    "InstructPixToPixConditioning",
}
MALFORMED_MESSAGE = "the ComfyUI graph is malformed"


def find_graph_prompt(graph: Any) -> str:
    """Return the prompt that all samplers of the parsed JSON `graph` share, or raise `InputError` with the cause."""
    if not isinstance(graph, dict):
        raise InputError(MALFORMED_MESSAGE)
    nodes = {
        node_id: (node["class_type"], node["inputs"])
        for node_id, node in graph.items()
        if isinstance(node, dict) and isinstance(node.get("class_type"), str) and isinstance(node.get("inputs"), dict)
    }
    prompts = {
        _trace_prompt(nodes, (node_type, inputs))
        for node_type, inputs in _list_contributing_nodes(nodes)
        if "sampler" in node_type.lower() and not SAMPLER_INPUTS.isdisjoint(inputs)
    }
    if not prompts:
        raise InputError("the ComfyUI graph has no known sampler")
    if len(prompts) > 1:
        raise InputError("the samplers of the ComfyUI graph have different prompts")
    return prompts.pop()


def _list_contributing_nodes(nodes: dict[str, Node]) -> list[Node]:
    """Return the ancestors of the nodes that save an image, or all nodes if there is no such node."""
    pending_ids = [
        node_id for node_id, (node_type, inputs) in nodes.items() if "save" in node_type.lower() and "images" in inputs
    ]
    ancestors: dict[str, Node] = {}
    while pending_ids:
        node_id = pending_ids.pop()
        if node_id in nodes and node_id not in ancestors:
            ancestors[node_id] = nodes[node_id]
            pending_ids += [str(value[0]) for value in nodes[node_id][1].values() if _is_link(value)]
    return list((ancestors or nodes).values())


def _trace_prompt(nodes: dict[str, Node], sampler: Node) -> str:
    """Join the distinct texts that reach the positive input of `sampler`."""
    sampler_type, sampler_inputs = sampler
    link = sampler_inputs.get("positive", sampler_inputs.get("guider"))
    if not _is_link(link):
        raise InputError(f"the ComfyUI sampler {sampler_type[:MAX_NODE_TYPE_LENGTH]!r} has no positive link")
    pending_values: list[Any] = [link]
    texts: list[str] = []
    for _ in range(MAX_TRAVERSED_LINKS):
        if not pending_values:
            return ", ".join(dict.fromkeys(filter(None, texts)))
        value = pending_values.pop()
        if isinstance(value, str):
            texts.append(" ".join(value.split()))
        elif _is_link(value) and str(value[0]) in nodes:
            pending_values += reversed(_get_source_values(nodes[str(value[0])], value[1]))
        else:
            raise InputError(MALFORMED_MESSAGE)
    raise InputError(f"the ComfyUI graph has a cycle, or over {MAX_TRAVERSED_LINKS:,} links before its prompt")


def _get_source_values(node: Node, output_index: int) -> list[Any]:
    node_type, inputs = node
    if node_type not in SOURCE_INPUTS and node_type not in PAIRED_NODE_TYPES:
        raise InputError(f"the ComfyUI graph has the unknown node type {node_type[:MAX_NODE_TYPE_LENGTH]!r}")
    if output_index != 0:
        raise InputError(f"the positive link of the ComfyUI graph leads to output {output_index} of {node_type}")
    return [inputs.get(name) for name in SOURCE_INPUTS.get(node_type, ("positive",))]


def _is_link(value: Any) -> bool:
    """A link is [node id, output index]."""
    return isinstance(value, list) and len(value) == 2 and isinstance(value[1], int)
