"""The peer of `label`: SigLIP with text prompts through transformers, as a user would write it. It detects no face.

Usage: python benchmarks/peer.py DIRECTORY
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from transformers import AutoModel, PreTrainedTokenizerFast
from transformers.models.auto.image_processing_auto import AutoImageProcessor

MODEL = "google/siglip-base-patch16-224"
PROMPTS = ["a photo of a woman", "a photo of a man"]


class ImageFiles(Dataset):
    def __init__(self, paths, model):
        self.paths = paths
        self.processor = AutoImageProcessor.from_pretrained(model)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.processor(Image.open(self.paths[index]).convert("RGB"), return_tensors="pt")["pixel_values"][0]


@torch.inference_mode()
def embed_images(network, loader):
    batches = (pixels.to(network.device, network.dtype, non_blocking=True) for pixels in loader)
    return torch.cat([network.vision_model(pixels).pooler_output for pixels in batches])


@torch.inference_mode()
def embed_prompts(network):
    tokens = PreTrainedTokenizerFast.from_pretrained(MODEL)(PROMPTS, padding="max_length", return_tensors="pt")
    return torch.nn.functional.normalize(network.text_model(tokens["input_ids"]).pooler_output)


def main(directory):
    paths = sorted(Path(directory).iterdir())
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16")
    network = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16 if has_bfloat16 else torch.float32)
    scores = embed_images(network, DataLoader(ImageFiles(paths, MODEL), 8)) @ embed_prompts(network).T
    for path, index in zip(paths, scores.argmax(1), strict=True):
        print(path.name, PROMPTS[index])


if __name__ == "__main__":
    main(sys.argv[1])
