"""The step of `bfly train fft --init noisy:0.1`, in PyTorch.

A step draws fresh signals, takes their FFT as the target, runs the butterfly network forwards and
backwards, clips the gradient and applies Adam.
"""

import math
import time
from collections.abc import Callable

import torch

Loss = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def exact_angles(n: int) -> torch.Tensor:
    butterflies = torch.arange(n // 2)
    spans = [1 << stage for stage in range(n.bit_length() - 1)]
    return torch.stack([-math.pi * (butterflies % span) / span for span in spans])


def complex_loss(twiddles: torch.Tensor, rows: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """A stage is one product, a sum, a difference and a stack, on views of the whole batch."""
    batch, n = rows.shape
    values = rows
    for stage, row in enumerate(torch.view_as_complex(twiddles).unbind()):
        top, bottom = values.view(batch, -1, 2, 1 << stage).unbind(2)
        product = bottom * row.view(-1, 1 << stage)
        values = torch.stack((top + product, top - product), 2)
    output = torch.view_as_real(values.view(batch, n))
    return 2 * torch.nn.functional.mse_loss(output, target)


def planar_loss(twiddles: torch.Tensor, rows: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Real and imaginary parts apart and the batch innermost, which torch.compile can fuse."""
    batch, n = rows.shape
    re = rows.T.contiguous()
    im = torch.zeros_like(re)
    for stage, row in enumerate(twiddles.unbind()):
        w_re, w_im = row.view(-1, 1 << stage, 1, 2).unbind(3)
        p_re, q_re = re.view(-1, 2, 1 << stage, batch).unbind(1)
        p_im, q_im = im.view(-1, 2, 1 << stage, batch).unbind(1)
        t_re, t_im = q_re * w_re - q_im * w_im, q_re * w_im + q_im * w_re
        re = torch.stack((p_re + t_re, p_re - t_re), 1)
        im = torch.stack((p_im + t_im, p_im - t_im), 1)
    miss_re = re.view(n, batch) - target[..., 0].T
    miss_im = im.view(n, batch) - target[..., 1].T
    return (miss_re.square() + miss_im.square()).mean()


class Trainer:
    def __init__(self, loss: Loss, n: int, batch: int, device: str) -> None:
        torch.set_num_threads(1)
        self.loss, self.shape, self.device = loss, (batch, n), device
        stages = n.bit_length() - 1
        order = [int(f"{index:0{stages}b}"[::-1], 2) for index in range(n)]
        self.order = torch.tensor(order, device=device)

        angles = exact_angles(n).to(device)
        if self.evaluate(torch.stack((angles.cos(), angles.sin()), 2)).item() > 1e-11 * n:
            raise RuntimeError("with exact twiddles, the peer's network is not the FFT")
        angles += 0.1 * torch.randn_like(angles)
        self.twiddles = torch.stack((angles.cos(), angles.sin()), 2).requires_grad_()
        self.optimizer = torch.optim.Adam([self.twiddles], lr=1e-3, fused=True)

    def evaluate(self, twiddles: torch.Tensor) -> torch.Tensor:
        signals = torch.empty(self.shape, device=self.device).uniform_(-1, 1)
        target = torch.view_as_real(torch.fft.fft(signals))
        return self.loss(twiddles, signals.index_select(1, self.order), target)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.evaluate(self.twiddles).backward()
            torch.nn.utils.clip_grad_norm_(self.twiddles, 1.0)
            self.optimizer.step()
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)

    def step_microseconds(self, steps: int) -> float:
        clock = time.thread_time if self.device == "cpu" else time.perf_counter
        self.run(10)
        start = clock()
        self.run(steps)
        return 1e6 * (clock() - start) / steps


def contenders(n: int, batch: int, device: str, compiled: bool) -> dict[str, Trainer]:
    losses: dict[str, Loss] = {"PyTorch, complex": complex_loss, "PyTorch, planar": planar_loss}
    if compiled:
        losses["torch.compile, planar"] = torch.compile(planar_loss, dynamic=False)
    return {name: Trainer(loss, n, batch, device) for name, loss in losses.items()}
