"""The convolution blocks of each named network."""

import itertools
import math

from cibp_jax.errors import UserError
from cibp_jax.nets.conv import Block
from cibp_jax.nets.planar import Sizes

# The default stack shrinks its input until at most this many positions are left.
_FINAL_POSITIONS = 16
# Its first block strides further if it would otherwise leave more than this many.
_FIRST_POSITIONS = 2048


def sized_blocks(shape: Sizes, channels: Sizes | None, kernel: int | None) -> tuple[Block, ...]:
    """The default: strided convolutions, which cost 2^axes times less than convolving and then pooling."""
    sizes, ones = shape[:-1], (1,) * (len(shape) - 1)
    step = 4 if math.prod(sizes) > _FIRST_POSITIONS * 2 ** len(sizes) else 2
    first = 8 if shape[-1] * step ** len(sizes) <= 4 else 16 if len(sizes) > 1 else 32
    blocks: list[Block] = []
    for width in channels or (min(first * 2**depth, 64) for depth in itertools.count()):
        if not channels and blocks and math.prod(sizes) <= _FINAL_POSITIONS:
            break
        stride = tuple(min(n, step) for n in sizes)
        reach = kernel or {1: 3 * step, 2: 2 * step, 3: step}[len(sizes)]
        window = tuple(max(s, min(n, reach)) if kernel is None else reach for n, s in zip(sizes, stride, strict=True))
        blocks.append(Block(width, window, stride, ones, ones))
        sizes, step = blocks[-1].output_sizes(sizes), 2
    return tuple(blocks)


def pooled_blocks(axes: int, channels: Sizes, kernel: int, padded: bool) -> tuple[Block, ...]:
    """CF-Net's blocks: each convolves, then halves every axis by max-pooling."""
    ones, twos = (1,) * axes, (2,) * axes
    return tuple(Block(width, (kernel,) * axes, ones, twos, twos, padded) for width in channels)


def ecg_blocks(channels: Sizes | None, kernel: int | None, dropout: float) -> tuple[Block, ...]:
    """Table 4 of Gyawali et al., which reads a beat as a picture of leads × time."""
    if channels and len(channels) != 3:
        raise UserError(f"--network=ecg has three blocks, but --channels names {len(channels)}.")
    first, second, third = channels or (32, 24, 12)
    ones = (1, 1)
    return (
        Block(first, (3, kernel or 5), ones, (1, 2), (2, 2), padded=False),
        Block(second, (3, kernel or 3), ones, (1, 2), ones, padded=False, dropout=dropout),
        Block(third, ones, ones, ones, ones, padded=False, dropout=dropout),
    )


def output_shape(blocks: tuple[Block, ...], shape: Sizes) -> Sizes | None:
    """What the blocks leave of an input of `shape`. None if it is too small for them."""
    for block in blocks:
        shape = (*block.output_sizes(shape[:-1]), block.channels)
        if min(shape) < 1:
            return None
    return shape
