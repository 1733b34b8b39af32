"""Pick a device at start-up, then load a model onto it in each worker of a pre-fork server."""

import multiprocessing

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def predict(value: float) -> float:
    model = torch.nn.Linear(4, 1).to(DEVICE)
    return model(torch.full((4,), value, device=DEVICE)).item()


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        print(pool.map(predict, [1.0, 2.0]))
