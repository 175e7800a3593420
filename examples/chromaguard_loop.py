"""ChromaGuard in your own training loop. A model that must tell red from blue still can."""

import torch
from torch import nn

from afterglare.training.augmentation import CHROMAGUARD, NAIVE

RED_AND_BLUE = torch.tensor([[0.8, 0.05, 0.05], [0.05, 0.29, 0.8]])


def batch(size=64):
    """Stands in for your data: floats from 0 to 1, before any normalisation."""
    labels = torch.randint(2, (size,))
    images = RED_AND_BLUE[labels, :, None, None] * (0.7 + 0.3 * torch.rand(size, 1, 16, 16))
    return {"wrist": images}, labels


for name, jitter in {"ChromaGuard": CHROMAGUARD, "Naive jitter": NAIVE}.items():
    torch.manual_seed(0)
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
    for step in range(200):
        images, labels = batch()
        images = jitter(images, seed=step)  # The one line to add.
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images["wrist"]), labels).backward()
        optimiser.step()
    images, labels = batch(1000)
    chances = model(images["wrist"]).softmax(dim=1)[range(1000), labels]
    print(f"{name}: the right colour gets a chance of {chances.mean():.2f}")
