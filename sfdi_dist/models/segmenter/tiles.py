"""Batches for the texture networks: labelled tiles, turned, zoomed, shaded, and with islands pasted into them.

An *example* is three tiles of one tissue in one scan. The network classifies the mean of its features over several
*areas*: a whole tile, small parts of it, and all three tiles, so that it learns how sure each size of area allows it
to be.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.fft import dct

from sfdi_dist.kernels import f32, kernel
from sfdi_dist.models.segmenter.cells import MARGIN
from sfdi_dist.models.segmenter.projections import CELL

TILES_PER_EXAMPLE = 3
_TILE_CELLS = 7
_TILE = _TILE_CELLS * CELL + 2 * MARGIN  # pixels
_PART_CELLS = 4  # on a side of a small part
_PARTS = 2  # in each tile
SOURCE = 80  # pixels on a side of the pieces that are kept in memory, from which tiles are cut
_JITTER = 8  # pixels by which a tile's centre may lie off its source's
_DEEP_ENOUGH = 12  # pixels inside a label, from where a place is as likely as any to be a source's centre

_WARPED_SHARE = 0.6  # not all, as interpolation softens the finest detail
_ZOOM_SPREAD = 0.2  # of the log of the magnification
_CONTRAST_SPREAD = 0.25  # of the log of a factor on the texture
_ISLAND_SHARE = 0.5
_ISLAND_RADII = 8, 20  # pixels
_ISLAND_OFFSET = 4  # pixels: the spread of an island's centre about the tile's
_ISLAND_BLURS = 0.5, 3  # pixels over which its edge fades
_SHADED_SHARE = 0.3
_SHADING_WAVES = 3  # cosines along each axis
_SHADING_STRENGTH = 60  # the flat pattern's norm over a tile's pixels, in units of texture


@dataclass(frozen=True)
class Sources:
    """Pieces of one scan's texture around places of one class."""

    texture: np.ndarray  # float32 (piece, SOURCE, SOURCE)
    is_labelled: np.ndarray  # bool, of that shape: the pixels of that class
    label: int
    scan: int
    patient: str
    fold: int | None


def cut_sources(
    texture: np.ndarray, of_class: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`count` pieces of a scan's `texture` (y, x) and of its mask `of_class`, mostly from well inside that mask."""
    depth = np.minimum(ndimage.distance_transform_cdt(np.pad(of_class, 1)), _DEEP_ENOUGH)[1:-1, 1:-1]
    places = np.argwhere(of_class)
    chances = depth[of_class].astype(float) ** 2
    # Once the images are padded by half a piece, a place's row and column are those of its piece's corner.
    corners = rng.choice(places, count, p=chances / chances.sum())
    padded_texture = np.pad(texture, SOURCE // 2, "reflect")
    padded_mask = np.pad(of_class, SOURCE // 2)
    boxes = [np.s_[row : row + SOURCE, column : column + SOURCE] for row, column in corners]
    return np.array([padded_texture[box] for box in boxes]), np.array([padded_mask[box] for box in boxes])


@kernel
def _warp(
    textures: np.ndarray,
    masks: np.ndarray,
    pieces: np.ndarray,
    matrices: np.ndarray,
    centres: np.ndarray,
    out_textures: np.ndarray,
    out_masks: np.ndarray,
) -> None:
    """Cut a tile from each of `pieces`. Its pixel at `offset` from its middle comes from centre + matrix @ offset."""
    last = f32(SOURCE - 1.001)  # just short of the last pixel, since interpolation also reads the next one
    for tile in range(len(pieces)):
        texture = textures[pieces[tile]]
        mask = masks[pieces[tile]]
        matrix = matrices[tile]
        for y in range(_TILE):
            for x in range(_TILE):
                offset_y = f32(y - _TILE // 2)
                offset_x = f32(x - _TILE // 2)
                source_y = min(max(centres[tile, 0] + matrix[0, 0] * offset_y + matrix[0, 1] * offset_x, f32(0)), last)
                source_x = min(max(centres[tile, 1] + matrix[1, 0] * offset_y + matrix[1, 1] * offset_x, f32(0)), last)
                row = int(source_y)
                column = int(source_x)
                down = source_y - f32(row)
                across = source_x - f32(column)
                above = texture[row, column] + across * (texture[row, column + 1] - texture[row, column])
                below = texture[row + 1, column] + across * (texture[row + 1, column + 1] - texture[row + 1, column])
                out_textures[tile, y, x] = above + down * (below - above)
                out_masks[tile, y, x] = mask[row, column]


def _shading_basis() -> np.ndarray:
    """Smooth patterns (pattern, pixel), whose strength falls with their frequency."""
    cosines = dct(np.eye(_TILE), norm="ortho", axis=0)[:_SHADING_WAVES]
    frequency = np.hypot(*np.indices((_SHADING_WAVES, _SHADING_WAVES))).reshape(-1, 1)
    return (np.kron(cosines, cosines) * _SHADING_STRENGTH / (1 + frequency) ** 2).astype(f32)


def _at_cells(pixels: np.ndarray) -> np.ndarray:
    """Tiles (..., y, x) -> the pixel in the middle of each cell, as (..., row, column)."""
    middles = slice(MARGIN + CELL // 2, -MARGIN, CELL)
    return pixels[..., middles, middles]


class TileBatches:
    """Draws examples for each member from the sources outside its own fold."""

    def __init__(self, sources: Sequence[Sources], folds: int) -> None:
        self._textures = np.concatenate([own.texture for own in sources], dtype=f32)
        self._masks = np.concatenate([own.is_labelled for own in sources])
        self._pieces_each = len(sources[0].texture)
        self._labels = np.array([own.label for own in sources], np.int32)
        scans = np.array([own.scan for own in sources])  # in rising order
        self._first_of_scan = np.searchsorted(scans, scans)
        self._count_of_scan = np.bincount(scans)[scans]
        self._cumulative_chances = [np.cumsum(_balanced_chances(sources, fold)) for fold in range(folds)]
        self._shading = _shading_basis()

    def __call__(
        self, rng: np.random.Generator, count: int, zoom_spread: float = _ZOOM_SPREAD
    ) -> tuple[np.ndarray, ...]:
        """`count` examples for each member. The log of their magnification has the spread `zoom_spread`.

        Returns
        -------
        textures
            float32 (member, tile, y, x, 1). An example's tiles follow each other.
        areas
            float32 (member, tile, area, cell): 1 for the cells of each area. The first is all of the example's tissue
            in the tile, and the last is the tissue around it, where it is an island.
        labels
            int32 (member, tile, area).
        """
        members = len(self._cumulative_chances)
        drawn = [np.searchsorted(chances, chances[-1] * rng.random(count)) for chances in self._cumulative_chances]
        own = np.concatenate(drawn).repeat(TILES_PER_EXAMPLE)  # (tile,): the position of each one's source
        around = self._first_of_scan[own] + rng.integers(self._count_of_scan[own])  # any tissue of that scan

        is_warped = rng.random(members * count) < _WARPED_SHARE
        zoom = np.exp(rng.normal(0, zoom_spread, members * count) * is_warped)
        contrast = np.exp(rng.normal(0, _CONTRAST_SPREAD, members * count))
        of_tile = np.arange(members * count).repeat(TILES_PER_EXAMPLE)
        own_texture, own_mask = self._cut(own, is_warped[of_tile], zoom[of_tile], rng)
        other_texture, other_mask = self._cut(around, is_warped[of_tile], zoom[of_tile], rng)

        opacity = _islands(len(own), rng)
        other_texture += rng.standard_normal((len(own), 1, 1), f32)  # a patient's tissues differ in level at random
        textures = other_texture + opacity * (own_texture - other_texture)
        textures *= contrast[of_tile, None, None].astype(f32)
        textures += self._shades(len(own), rng)

        is_inside = _at_cells(opacity) > 0.5
        whole = _at_cells(own_mask) & is_inside
        surroundings = _at_cells(other_mask) & ~is_inside
        parts = [whole & _random_squares(len(own), rng) for _ in range(_PARTS)]
        areas = np.stack([whole, *parts, surroundings], axis=1).astype(f32)
        source_of_area = np.stack([own] * (1 + _PARTS) + [around], axis=1)
        labels = self._labels[source_of_area]
        return (
            textures.reshape(members, -1, _TILE, _TILE, 1),
            areas.reshape(members, -1, areas.shape[1], _TILE_CELLS**2),
            labels.reshape(members, -1, labels.shape[1]),
        )

    def _cut(
        self, sources: np.ndarray, is_warped: np.ndarray, zoom: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A tile and its mask from each of these sources: flipped and turned, by quarters unless `is_warped`."""
        count = len(sources)
        angle = np.pi / 2 * (rng.integers(4, size=count) + is_warped * rng.random(count))
        cosine = zoom * np.cos(angle)
        sine = zoom * np.sin(angle)
        flip = 2 * rng.integers(2, size=count) - 1
        matrices = np.stack([cosine, sine, -flip * sine, flip * cosine], axis=1).reshape(count, 2, 2)
        centres = SOURCE // 2 + rng.integers(-_JITTER, _JITTER + 1, (count, 2))
        pieces = sources * self._pieces_each + rng.integers(self._pieces_each, size=count)
        textures = np.empty((count, _TILE, _TILE), f32)
        masks = np.empty(textures.shape, bool)
        matrices = matrices.round(6)  # so that a quarter turn's cosine is exactly 0
        _warp(self._textures, self._masks, pieces, matrices.astype(f32), centres.astype(f32), textures, masks)
        return textures, masks

    def _shades(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Smooth changes of level (tile, y, x), as a curved surface makes, in some of the tiles."""
        strength = rng.random((count, 1), f32) * (rng.random((count, 1)) < _SHADED_SHARE)
        amounts = strength * rng.standard_normal((count, len(self._shading)), f32)
        return (amounts @ self._shading).reshape(count, _TILE, _TILE)


def _balanced_chances(sources: Sequence[Sources], held_out_fold: int) -> np.ndarray:
    """A chance for each source outside a fold, such that classes are equally likely, and so are a class's patients."""
    scans = Counter((own.label, own.patient) for own in sources if own.fold != held_out_fold)
    patients = Counter(label for label, _ in scans)
    chances = np.zeros(len(sources))
    for index, own in enumerate(sources):
        if own.fold != held_out_fold:
            chances[index] = 1 / scans[own.label, own.patient] / patients[own.label]
    return chances


def _islands(count: int, rng: np.random.Generator) -> np.ndarray:
    """How much of the example's tissue shows at each pixel (tile, y, x): all of it, or in some tiles only a disc."""
    centres = (_TILE / 2 + rng.normal(0, _ISLAND_OFFSET, (2, count, 1, 1))).astype(f32)
    pixels = np.arange(_TILE, dtype=f32)
    distance = np.sqrt((pixels[:, None] - centres[0]) ** 2 + (pixels - centres[1]) ** 2)
    is_island = rng.random((count, 1, 1)) < _ISLAND_SHARE
    covers_the_tile = 2 * _TILE
    radius = np.where(is_island, rng.uniform(*_ISLAND_RADII, is_island.shape), covers_the_tile).astype(f32)
    blur = rng.uniform(*_ISLAND_BLURS, is_island.shape).astype(f32)
    return np.clip(f32(0.5) + (radius - distance) / blur, 0, 1)


def _random_squares(count: int, rng: np.random.Generator) -> np.ndarray:
    """bool (tile, row, column): a square of _PART_CELLS cells on a side, anywhere in each tile."""
    first = rng.integers(_TILE_CELLS - _PART_CELLS + 1, size=(2, count, 1))
    cells = np.arange(_TILE_CELLS)
    in_rows, in_columns = (first <= cells) & (cells < first + _PART_CELLS)
    return in_rows[:, :, None] & in_columns[:, None, :]
