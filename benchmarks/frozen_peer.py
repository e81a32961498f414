"""What an engineer would write on a CPU today: a frozen encoder, as its model card shows it.

It matches by plain cosine, and classifies by logistic regression with the penalty that is best on
val. The images are in train, val (or validation) and test folders.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@torch.no_grad()
def encoded(model, processor, folder):
    """The whole photo is kept, which a centre crop would not do."""

    def pixels(image):
        size = {"height": 224, "width": 224}
        inputs = processor(image, size=size, do_center_crop=False, return_tensors="pt")
        return inputs.pixel_values[0]

    images, parts = ImageFolder(folder, pixels), []
    fast = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
    for batch, _ in DataLoader(images, 16):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=fast):
            parts.append(model(batch.to(DEVICE)).pooler_output.float().cpu())
    return torch.nn.functional.normalize(torch.cat(parts)).numpy(), np.array(images.targets)


def main(options):
    processor = transformers.AutoImageProcessor.from_pretrained(options.model)
    model = transformers.AutoModel.from_pretrained(options.model)
    model = getattr(model, "vision_model", model).to(DEVICE)
    folders = {path.name[:3]: path for path in options.images.iterdir()}
    outputs, labels = encoded(model, processor, folders["tes"])
    if options.task == "classify":
        train, val = (encoded(model, processor, folders[name]) for name in ("tra", "val"))
        fits = [LogisticRegression(C=c, max_iter=1000).fit(*train) for c in (1, 10, 100, 1000)]
        outputs = max(fits, key=lambda fit: fit.score(*val)).decision_function(outputs)
    np.savez(options.out, outputs=outputs, labels=labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("match", "classify"))
    parser.add_argument("images", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="facebook/dinov2-small")
    main(parser.parse_args())
