"""Train a small convolutional net from ds-tensors, a block a step.

Start a Dask client first, and the same code keeps the blocks on its workers.
"""

import torch
from torch import nn

from hopstore.compat import dislib as ds
from hopstore.compat.dislib.data.tensor import rechunk_tensor, shuffle

torch.manual_seed(0)


def make_images(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy stripes in one of four directions, with pixels of 0 to 255. Sorted by class."""
    labels = torch.arange(count) * 4 // count
    angle = (labels * torch.pi / 4).view(-1, 1, 1, 1)
    across = torch.arange(12.0) * angle.cos() + torch.arange(12.0).view(-1, 1) * angle.sin()
    stripes = torch.sin(1.5 * across + 2 * torch.pi * torch.rand(count, 1, 1, 1))
    pixels = 128 + 48 * stripes + 32 * torch.randn_like(stripes)
    return pixels.clamp(0, 255).to(torch.uint8), labels


images, labels = make_images(1000)
x = rechunk_tensor(ds.from_pt_tensor(images, shape=(2, 2)), 64) / 255
y = rechunk_tensor(ds.from_pt_tensor(labels, shape=(2, 2)), 64)
x = x.apply_to_tensors(lambda block: 4 * (block - 0.5))

model = nn.Sequential(
    nn.Conv2d(1, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
)
for epoch in range(4):
    x, y = shuffle(x, y, random_state=epoch)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            loss = nn.functional.cross_entropy(model(x.tensors[i][j]), y.tensors[i][j])
            gradients = torch.autograd.grad(loss, list(model.parameters()))
            for parameter, gradient in zip(model.parameters(), gradients, strict=True):
                parameter.data -= 0.5 * gradient

images, labels = make_images(400)
right = model(4 * (images / 255 - 0.5)).argmax(1) == labels
print(f"test accuracy {right.float().mean():.3f}")
