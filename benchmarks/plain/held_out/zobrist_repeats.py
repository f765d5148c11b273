"""Count the positions that each board game returns to, by their Zobrist hashes."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned

SQUARES, PIECES, MEMORY = 64, 13, 16
OTHER_SIDE = 0x9E3779B97F4A7C15


@kaio.kernel
def zobrist_repeats(keys, opening, moves, lengths, repeats):
    game = kaio.global_idx.x
    if game >= len(repeats):
        return
    board = kaio.local(kaio.u8, SQUARES)
    recent = kaio.local(kaio.u64, MEMORY)
    key = 0
    for square in range(SQUARES):
        board[square] = opening[square]
        key ^= keys[square, opening[square]]
    count = 0
    for ply, (source, target) in enumerate(moves[game, : lengths[game]]):
        recent[ply % MEMORY] = key
        piece = board[source]
        key ^= keys[source, piece] ^ keys[target, board[target]] ^ keys[target, piece] ^ OTHER_SIDE
        board[source], board[target] = 0, piece
        if any(seen == key for seen in recent[: ply + 1]):
            count += 1
    repeats[game] = count


def make(rng, small):
    games, plies = (9, 24) if small else (150_000, 80)
    keys = rng.integers(0, 2**64, (SQUARES, PIECES), np.uint64)
    keys[:, 0] = 0  # an empty square
    opening = np.zeros(SQUARES, np.uint8)
    opening[:16], opening[-16:] = rng.integers(1, 7, 16), rng.integers(7, PIECES, 16)
    sources = rng.integers(0, SQUARES, (games, plies), np.uint8)
    targets = (sources + rng.integers(1, SQUARES, (games, plies), np.uint8)) % SQUARES
    moves = np.stack([sources, targets], axis=2)
    # Moving there and back again is what makes a position come round.
    moves[:, 2::6], moves[:, 3::6] = moves[:, :-2:6, ::-1], moves[:, 1:-2:6, ::-1]
    lengths = rng.integers(plies // 2, plies + 1, games, np.int32)
    arguments = keys, opening, moves, lengths, poisoned(games, np.int32)
    return Problem(arguments, (games, plies), (games,), (8,) if small else (128,))


def reference(keys, opening, moves, lengths, repeats):
    def play(game):
        board, history, count = opening.tolist(), [], 0
        for ply, (source, target) in enumerate(game):
            history.append((ply % 2, *board))
            board[source], board[target] = 0, board[source]
            count += (1 - ply % 2, *board) in history[-MEMORY:]
        return count

    return [play(game[:length]) for game, length in zip(moves, lengths, strict=True)]


CASES = [Case(zobrist_repeats, make, reference)]
