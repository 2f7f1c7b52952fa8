"""Writes ResNet-18 and the names of its classes for the `classify` example. Usage: classify.py FOLDER"""

import sys
from pathlib import Path

import timm
import torch

NAME = "resnet18.a1_in1k"


class Classifier(torch.nn.Module):
    """The network, for pixels from 0 to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.network = timm.create_model(NAME, pretrained=True)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        mean, std = (torch.tensor(self.network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
        return self.network((pixels - mean) / std)


def export(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    program = torch.export.export(Classifier().eval(), (torch.rand(1, 3, 224, 224),))
    torch.export.save(program, folder / "model.pt2")

    classes = timm.data.ImageNetInfo()
    names = [classes.index_to_description(at) for at in range(classes.num_classes())]
    (folder / "labels.txt").write_text("\n".join(names), encoding="utf-8")


if __name__ == "__main__":
    export(Path(sys.argv[1]))
