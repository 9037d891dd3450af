"""Fine-tunes the peer, MobileNetV4-Conv-Small, at three input sizes, and scores it in float.

    python tools/mobilenet.py PHOTOS RESULT.json --minutes 15

PHOTOS has train and test folders. The peer learns from all of train, and is scored on whole frames.
Each size gets the steps that this machine's processor takes in the given time, or those of --steps.
Each result is added to RESULT.json as it comes. Needs the `peers` extra.
"""

import argparse
import json
import time
from pathlib import Path

import timm
import torch
from torchvision import datasets
from torchvision.transforms import v2

NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
SIZES = (224, 160, 128)
BATCH, TIMED_STEPS = 32, 10


def has_bfloat16(device):
    """Emulated, it is slower than float32."""
    return device == "cuda" or torch.cpu._is_avx512_bf16_supported()


def views(folder, size, *changes):
    ending = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
    normalize = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    steps = changes or [v2.Resize((size, size))]
    return datasets.ImageFolder(folder, v2.Compose([*steps, *ending, normalize]))


def fine_tune(photos, size, steps, device):
    """Returns the model, and the seconds of its quickest step."""
    torch.manual_seed(0)
    crop = v2.RandomResizedCrop(size, (0.35, 1), (1 / 2, 2))
    data = views(photos / "train", size, crop, v2.RandomHorizontalFlip(), v2.ColorJitter(0.2, 0.2))
    order = torch.utils.data.RandomSampler(data, num_samples=steps * BATCH)
    batches = torch.utils.data.DataLoader(data, BATCH, sampler=order, num_workers=2)
    model = timm.create_model(NAME, pretrained=True, num_classes=len(data.classes))
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps)
    quickest = float("inf")
    for pixels, labels in batches:
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=has_bfloat16(device)):
            logits = model(pixels.to(device, memory_format=torch.channels_last))
            loss = torch.nn.functional.cross_entropy(logits, labels.to(device), label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        quickest = min(quickest, time.perf_counter() - start)
    return model.eval(), quickest


@torch.no_grad()
def score(model, photos, size, device):
    data = views(photos / "test", size)
    batches = torch.utils.data.DataLoader(data, BATCH)
    right = sum(int((model(x.to(device)).argmax(1).cpu() == y).sum()) for x, y in batches)
    return right / len(data)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("result", type=Path)
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--minutes", type=float)
    length.add_argument("--steps", type=int)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    arguments = parser.parse_args()
    photos, device = arguments.photos, "cuda" if torch.cuda.is_available() else "cpu"
    result = arguments.result
    for size in arguments.sizes:
        steps = arguments.steps or round(
            60 * arguments.minutes / fine_tune(photos, size, TIMED_STEPS, "cpu")[1]
        )
        model, _ = fine_tune(photos, size, steps, device)
        row = {"size": size, "steps": steps, "top1": score(model, photos, size, device)}
        print(row, flush=True)
        earlier = json.loads(result.read_bytes()) if result.exists() else []
        result.write_text(json.dumps([*earlier, row]))


if __name__ == "__main__":
    main()
