"""The later days and the block of ground that training leaves for scoring."""

from models.windows import Box


def first_later_day(days: int) -> int:
    return days * 9 // 10


def held_out_ground(shape: tuple[int, int]) -> Box:
    rows, columns = shape
    return slice(rows // 4, rows * 7 // 12), slice(columns // 5, columns * 2 // 5)
