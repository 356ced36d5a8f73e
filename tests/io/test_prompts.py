import io
import json

import pytest
from PIL import ExifTags, Image, PngImagePlugin

from helpers import load_samples
from helpers.io import ArrayStream, list_samples

PARAMETERS = "一位医生, café\nNegative prompt: blurry\nSteps: 20, Seed: 1"


def write_png(path, **texts):
    metadata = PngImagePlugin.PngInfo()
    for key, text in texts.items():
        metadata.add_text(key, text)
    Image.new("RGB", (32, 32)).save(path, pnginfo=metadata)
    return path


def get_prompt(path):
    return list_samples(path).pictures[0].prompt


def create_node(class_type, **inputs):
    return {"class_type": class_type, "inputs": inputs}


def create_graph(**nodes):
    """The sampler's positive input is output 0 of the node `source`."""
    return json.dumps(
        {
            "negative": create_node("CLIPTextEncode", text="blurry"),
            "positive": create_node("CLIPTextEncode", text="a doctor"),
            "sampler": create_node("KSampler", positive=["source", 0], negative=["negative", 0]),
            "source": create_node("FluxGuidance", conditioning=["positive", 0]),
        }
        | nodes
    )


CONTROL_NET = create_node("ControlNetApplyAdvanced", positive=["positive", 0], negative=["negative", 0])
SECOND_SAMPLER = create_node("KSampler", positive=["negative", 0])
CUSTOM_SAMPLER = create_node("SamplerCustomAdvanced", guider=["source", 0])


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif"])
@pytest.mark.parametrize(
    ("prefix", "encoding"),
    [(b"UNICODE\0", "utf-16-be"), (b"UNICODE\0", "utf-16-le"), (b"UNICODE\0", "utf-16"), (b"ASCII\0\0\0", "utf-8")],
)
def test_user_comment_gives_prompt(tmp_path, suffix, prefix, encoding):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = prefix + PARAMETERS.encode(encoding)
    Image.new("RGB", (32, 32)).save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert get_prompt(tmp_path) == "一位医生, café"


@pytest.mark.parametrize(
    ("tag", "value", "expected"),
    [
        (ExifTags.Base.UserComment, '{"negative_prompt": "blurry", "prompt": "a doctor"}', "a doctor"),
        (ExifTags.Base.UserComment, "a doctor\nSteps: 30", "a doctor"),
        (ExifTags.Base.UserComment, b"ASCII\0\0\0Screenshot", ""),
        (ExifTags.Base.Model, f"prompt:{create_graph()}", "a doctor"),
    ],
    ids=["fooocus", "fooocus_a1111", "screenshot", "comfyui"],
)
def test_first_ifd_gives_prompt_only_for_generator_metadata(tmp_path, tag, value, expected):
    exif = Image.Exif()
    exif[tag] = value
    Image.new("RGB", (32, 32)).save(tmp_path / "a.webp", exif=exif)
    assert get_prompt(tmp_path) == expected


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("parameters", '{"full_prompt": ["a doctor, vivid"], "prompt": "a doctor"}', "a doctor"),
        ("parameters", 'a doctor, old, vivid\nSteps: 30, Raw prompt: "a doctor, old", Seed: 1', "a doctor, old"),
        ("parameters", "a doctor, vivid\nSteps: 30, Raw negative prompt: blurry, Raw prompt: a doctor", "a doctor"),
        ("parameters", "{old|young} doctor\nSteps: 20", "{old|young} doctor"),
        ("parameters", "Negative prompt: blurry\nSteps: 20", ""),
        ("parameters", '{"prompt": "a doc', ""),
        ("invokeai_metadata", '{"negative_prompt": "blurry", "positive_prompt": "a doctor\\ud83d"}', "a doctor?"),
    ],
)
def test_png_text_gives_positive_prompt(tmp_path, key, text, expected):
    assert get_prompt(write_png(tmp_path / "a.png", **{key: text})) == expected


@pytest.mark.parametrize(("repeat_count", "is_compressed"), [(1, False), (500, False), (1, True)])
def test_text_after_pixel_data_gives_prompt(tmp_path, repeat_count, is_compressed):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("parameters", "a doctor\nSteps: 20" + ", Seed: 1" * repeat_count, zip=is_compressed)
    chunk = io.BytesIO()
    PngImagePlugin.putchunk(chunk, *metadata.chunks[0][:2])
    path = write_png(tmp_path / "a.png")
    content = path.read_bytes()
    path.write_bytes(content[:-12] + chunk.getvalue() + content[-12:])
    assert get_prompt(path) == "a doctor"


@pytest.mark.parametrize(
    "nodes",
    [
        {},
        {"source": CONTROL_NET},
        {"source": create_node("CLIPTextEncodeSDXL", text_g="a doctor", text_l="a doctor")},
        {"sampler": CUSTOM_SAMPLER, "source": create_node("BasicGuider", conditioning=["positive", 0])},
        {"sampler": CUSTOM_SAMPLER, "source": CONTROL_NET | {"class_type": "CFGGuider"}},
        {
            "source": create_node("CLIPTextEncode", text=["text", 0]),
            "text": create_node("PrimitiveString", value="a doctor"),
        },
        {"upscaler": create_node("KSampler", positive=["positive", 0]), "select": create_node("KSamplerSelect")},
        {"unused": SECOND_SAMPLER, "save": create_node("SaveImage", images=["sampler", 0])},
    ],
)
def test_comfyui_graph_gives_positive_prompt(tmp_path, nodes):
    samples = list_samples(write_png(tmp_path / "a.png", prompt=create_graph(**nodes)))
    assert samples.pictures[0].prompt == "a doctor"
    assert samples.summarize_skipped() == []


def test_comfyui_joins_different_sdxl_texts(tmp_path):
    graph = create_graph(source=create_node("CLIPTextEncodeSDXL", text_g="a doctor", text_l="photo"))
    assert get_prompt(write_png(tmp_path / "a.png", prompt=graph)) == "a doctor, photo"


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (create_graph(source=create_node("Wildcards", text="__job__")), "unknown node type 'Wildcards'"),
        (create_graph(source=create_node("ConditioningZeroOut", conditioning=["positive", 0])), "unknown node type"),
        (create_graph(source=create_node("FluxGuidance", conditioning=["source", 0])), "cycle"),
        (create_graph(source=CONTROL_NET, sampler=create_node("KSampler", positive=["source", 1])), "output 1"),
        (create_graph(other=SECOND_SAMPLER), "different prompts"),
        (create_graph(source=None), "malformed"),
        (create_graph(source=create_node("CLIPTextEncode", text=5)), "malformed"),
        (create_graph(sampler=create_node("KSampler", latent_image=["a", 0])), "no positive link"),
        (create_graph(sampler=[]), "no known sampler"),
        (create_graph()[:-9], "not valid JSON"),
        ("[]", "malformed"),
    ],
    ids=lambda value: value[:20],
)
def test_unusable_comfyui_graph_gives_note_and_no_prompt(tmp_path, graph, cause):
    samples = list_samples(write_png(tmp_path / "a.png", prompt=graph))
    (note,) = samples.summarize_skipped()
    assert samples.pictures[0].prompt == ""
    assert cause in note


def test_prompt_error_is_reported_for_prefixed_and_pil_images(tmp_path):
    path = write_png(tmp_path / "a.png", prompt="[]")
    assert load_samples(path).add_prefix("b").summarize_skipped()[0].startswith("Read no prompt for 1, such as b/a.png")
    stream = ArrayStream()
    with Image.open(path) as image:
        list(stream.iterate_images(image))
    assert "malformed" in stream.summarize_ignored_input()
