//! Reusable buffers, and the views of them that kernels take.

use std::ops::{Deref, DerefMut, Range};

use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};

pub type View<'a> = ArrayView2<'a, f32>;
pub type ViewMut<'a> = ArrayViewMut2<'a, f32>;

pub(crate) const LINE_FLOATS: usize = 16;

/// Floats that start on a cache line. It never shrinks, so a steady state allocates nothing.
#[derive(Default)]
pub(crate) struct Aligned {
    floats: Vec<f32>,
    start: usize,
}

impl Aligned {
    /// Makes room for `len` floats, whose values are left over from earlier use.
    pub fn fit(&mut self, len: usize) {
        if self.floats.len() < len + LINE_FLOATS {
            self.floats = vec![0.0; len + len / 8 + LINE_FLOATS];
            self.start = self.floats.as_ptr().align_offset(LINE_FLOATS * size_of::<f32>());
        }
    }
}

impl Deref for Aligned {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.floats[self.start..]
    }
}

impl DerefMut for Aligned {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.floats[self.start..]
    }
}

/// A row-major matrix whose rows are padded to suit the cache.
#[derive(Default)]
pub struct Matrix {
    data: Aligned,
    rows: usize,
    cols: usize,
    stride: usize,
}

impl Matrix {
    /// Changes the shape. The contents are then unspecified.
    pub fn resize(&mut self, rows: usize, cols: usize) {
        self.stride = match cols {
            0..=4 => cols.max(1),
            // Rows a large power of two apart would all fall into the same few cache sets.
            _ if cols.is_multiple_of(128) => cols + LINE_FLOATS,
            5..64 => cols.next_multiple_of(8),
            _ => cols.next_multiple_of(LINE_FLOATS),
        };
        (self.rows, self.cols) = (rows, cols);
        self.data.fit(rows * self.stride);
    }

    pub fn resize_zeroed(&mut self, rows: usize, cols: usize) {
        self.resize(rows, cols);
        self.data[..rows * self.stride].fill(0.0);
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn cols(&self) -> usize {
        self.cols
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.data[row * self.stride..][..self.cols]
    }

    #[inline]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.data[row * self.stride..][..self.cols]
    }

    /// All of a matrix that has one column.
    pub fn column(&self) -> &[f32] {
        assert_eq!(self.cols, 1);
        &self.data[..self.rows]
    }

    pub fn column_mut(&mut self) -> &mut [f32] {
        assert_eq!(self.cols, 1);
        &mut self.data[..self.rows]
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        self.block(0..self.rows, 0..self.cols)
    }

    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        self.block_mut(0..self.rows, 0..self.cols)
    }

    #[inline]
    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> View<'_> {
        let start = self.start_of(&rows, &cols);
        let shape = (rows.len(), cols.len()).strides((self.stride, 1));
        // SAFETY: `start_of` checked that the block lies inside the buffer, which stays borrowed.
        unsafe { View::from_shape_ptr(shape, self.data.as_ptr().add(start)) }
    }

    #[inline]
    pub fn block_mut(&mut self, rows: Range<usize>, cols: Range<usize>) -> ViewMut<'_> {
        let start = self.start_of(&rows, &cols);
        let shape = (rows.len(), cols.len()).strides((self.stride, 1));
        // SAFETY: as in `block`; the stride is at least the width, so no two elements alias.
        unsafe { ViewMut::from_shape_ptr(shape, self.data.as_mut_ptr().add(start)) }
    }

    #[inline]
    fn start_of(&self, rows: &Range<usize>, cols: &Range<usize>) -> usize {
        assert!(rows.end <= self.rows && cols.end <= self.cols, "block outside the matrix");
        if rows.is_empty() || cols.is_empty() { 0 } else { rows.start * self.stride + cols.start }
    }
}

/// The rows of a view as raw pointers, for a kernel's inner loop.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    start: *mut f32,
    pub stride: usize,
}

impl Rows {
    /// Rows that must only be read.
    #[inline]
    pub fn of(view: &View) -> Rows {
        Rows::new(view.as_ptr().cast_mut(), view.dim(), view.strides())
    }

    #[inline]
    pub fn of_mut(view: &mut ViewMut) -> Rows {
        Rows::new(view.as_mut_ptr(), view.dim(), view.strides())
    }

    /// Rows that must only be read, all of which are this one.
    pub fn repeating(row: &[f32]) -> Rows {
        Rows { start: row.as_ptr().cast_mut(), stride: 0 }
    }

    #[inline]
    fn new(start: *mut f32, (rows, cols): (usize, usize), strides: &[isize]) -> Rows {
        let contiguous = strides[1] == 1 || cols <= 1 || rows == 0;
        assert!(contiguous && strides[0] >= 0, "a kernel needs contiguous rows");
        Rows { start, stride: strides[0] as usize }
    }

    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *mut f32 {
        self.start.wrapping_add(row.wrapping_mul(self.stride).wrapping_add(col))
    }
}
