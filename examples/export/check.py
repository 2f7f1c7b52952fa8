"""Exports the three models, runs the examples, and compares their answers with PyTorch's."""

import argparse
import subprocess
from pathlib import Path

import classify
import embed
import generate
import numpy
import timm
import torch
from PIL import Image, ImageOps
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten naps on a couch.",
    "Ça coûte 5 €!",
    "",
    "rates rose " * 200,
]
PROMPTS = ["The capital of France is", "Naïve 日本語 text"]


def output(binaries: Path, name: str, *arguments: str | Path) -> str:
    return subprocess.run([binaries / name, *arguments], check=True, stdout=subprocess.PIPE).stdout.decode()


def check_embed(binaries: Path, folder: Path) -> None:
    output(binaries, "embed", folder, *SENTENCES, "--output", folder / "embeddings.npy")
    got = torch.from_numpy(numpy.load(folder / "embeddings.npy"))
    tokenizer, model = AutoTokenizer.from_pretrained(embed.NAME), AutoModel.from_pretrained(embed.NAME)
    for sentence, row in zip(SENTENCES, got, strict=True):
        inputs = tokenizer(sentence, truncation=True, max_length=embed.LONGEST, return_tensors="pt")
        want = torch.nn.functional.normalize(model(**inputs).last_hidden_state.mean(1))[0]
        torch.testing.assert_close(row, want, rtol=0, atol=1e-4 * float(want.abs().max()))


def check_classify(binaries: Path, folder: Path, photo: Path) -> None:
    """The two libraries decode and scale a photo a little differently, so the shares are only near."""
    model = timm.create_model(classify.NAME, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    shares = model(transform(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))[None])[0].softmax(0)
    labels = (folder / "labels.txt").read_text(encoding="utf-8").splitlines()
    lines = [line.split("%  ") for line in output(binaries, "classify", folder, photo).splitlines()]
    assert len(lines) == 5 and lines[0][1] == labels[shares.argmax()], (lines, labels[shares.argmax()])
    for (percent, label), want in zip(lines, 100 * shares.topk(5).values, strict=True):
        assert abs(float(percent) - want) < 3, (label, percent, want)


def check_generate(binaries: Path, folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(generate.NAME)
    model = AutoModelForCausalLM.from_pretrained(generate.NAME)
    for prompt in PROMPTS:
        ids = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=20, do_sample=False)
        want = tokenizer.decode(ids[0], skip_special_tokens=True).rstrip("\ufffd") + "\n"
        got = output(binaries, "generate", folder, prompt, "--tokens", "20", "--temperature", "0")
        assert got == want, (got, want)


def chessboard(path: Path) -> Path:
    squares = (torch.arange(300)[:, None] // 38 + torch.arange(420) // 38) % 2
    Image.fromarray((squares * 255).byte().numpy()).save(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder of the built examples")
    parser.add_argument("folder", type=Path, help="where the exports are kept")
    parser.add_argument("photos", type=Path, nargs="*", help="default: a drawn one")
    args = parser.parse_args()
    for script in embed, classify, generate:
        if not (args.folder / script.__name__ / "model.pt2").exists():
            script.export(args.folder / script.__name__)
    with torch.no_grad():
        check_embed(args.binaries, args.folder / "embed")
        for photo in args.photos or [chessboard(args.folder / "chessboard.png")]:
            check_classify(args.binaries, args.folder / "classify", photo)
        check_generate(args.binaries, args.folder / "generate")
    print("the examples agree with PyTorch")


if __name__ == "__main__":
    main()
