use foldspar::prelude::*;
use foldspar::{ErrorKind, nn};

use super::ones;
use crate::support::assert_error;
use crate::support::golden::golden;

fn sized(mode: InterpolateMode) -> InterpolateOptions {
    InterpolateOptions::new().size([5, 4]).mode(mode)
}

fn scaled(factor: impl Into<Spatial<f64>>, mode: InterpolateMode) -> InterpolateOptions {
    InterpolateOptions::new().scale_factor(factor).mode(mode)
}

fn patches() -> PatchOptions {
    PatchOptions::new().dilation([2, 1]).padding([1, 0]).stride([1, 2])
}

fn sample(
    x: &Tensor,
    grid: &Tensor,
    mode: GridSampleMode,
    padding: GridPadding,
    corners: bool,
) -> Result<Tensor> {
    x.grid_sample_with(grid, GridSampleOptions::new().mode(mode).padding_mode(padding).align_corners(corners))
}

#[test]
fn resizing_and_sampling_are_pytorchs() {
    use {GridPadding::*, GridSampleMode as Grid, InterpolateMode::*};
    golden!("resize",
        "nearest" => |x| x.interpolate(sized(Nearest)),
        "nearest-exact" => |x| x.interpolate(sized(NearestExact)),
        "bilinear" => |x| x.interpolate(sized(Bilinear)),
        "bicubic" => |x| x.interpolate(sized(Bicubic)),
        "area" => |x| x.interpolate(sized(Area)),
        "bilinear corners" => |x| x.interpolate(sized(Bilinear).align_corners(true)),
        "bicubic corners" => |x| x.interpolate(sized(Bicubic).align_corners(true)),
        "bilinear antialias" => |x| x.interpolate(sized(Bilinear).antialias(true)),
        "bicubic antialias" => |x| x.interpolate(sized(Bicubic).antialias(true)),
        "nearest by factor" => |x| nn::Upsample::new(1.7).forward(x),
        "linear by factor" => |x| x.interpolate(scaled(1.7, Linear)),
        "linear by a small factor" => |x| x.interpolate(scaled(1.1, Linear)),
        "recomputed" => |x| x.interpolate(scaled(0.7, Linear).recompute_scale_factor(true)),
        "trilinear" => |x| nn::Upsample::with(scaled([2., 0.5, 1.5], Trilinear)).forward(x),
        "pixel_shuffle" => |x| nn::PixelShuffle::new(2).forward(x),
        "pixel_unshuffle" => |x| nn::PixelUnshuffle::new(2).forward(x),
        "im2col" => |x| nn::Im2Col::with([2, 3], patches()).forward(x),
        "col2im" => |x| nn::Col2Im::with([2, 5], [2, 3], patches()).forward(x),
        "bilinear zeros false" => |x, grid| sample(x, grid, Grid::Bilinear, Zeros, false),
        "bilinear zeros true" => |x, grid| sample(x, grid, Grid::Bilinear, Zeros, true),
        "bilinear border false" => |x, grid| sample(x, grid, Grid::Bilinear, Border, false),
        "bilinear border true" => |x, grid| sample(x, grid, Grid::Bilinear, Border, true),
        "bilinear reflection false" => |x, grid| sample(x, grid, Grid::Bilinear, Reflection, false),
        "bilinear reflection true" => |x, grid| sample(x, grid, Grid::Bilinear, Reflection, true),
        "nearest zeros false" => |x, grid| sample(x, grid, Grid::Nearest, Zeros, false),
        "nearest zeros true" => |x, grid| sample(x, grid, Grid::Nearest, Zeros, true),
        "nearest border false" => |x, grid| sample(x, grid, Grid::Nearest, Border, false),
        "nearest border true" => |x, grid| sample(x, grid, Grid::Nearest, Border, true),
        "nearest reflection false" => |x, grid| sample(x, grid, Grid::Nearest, Reflection, false),
        "nearest reflection true" => |x, grid| sample(x, grid, Grid::Nearest, Reflection, true),
        "bicubic zeros false" => |x, grid| sample(x, grid, Grid::Bicubic, Zeros, false),
        "bicubic zeros true" => |x, grid| sample(x, grid, Grid::Bicubic, Zeros, true),
        "bicubic border false" => |x, grid| sample(x, grid, Grid::Bicubic, Border, false),
        "bicubic border true" => |x, grid| sample(x, grid, Grid::Bicubic, Border, true),
        "bicubic reflection false" => |x, grid| sample(x, grid, Grid::Bicubic, Reflection, false),
        "bicubic reflection true" => |x, grid| sample(x, grid, Grid::Bicubic, Reflection, true),
        "volume" => |x, grid| x.grid_sample(grid),
    );
}

#[test]
fn bad_resizes_are_refused() -> Result<()> {
    use ErrorKind::{DType as Type, Shape, Value};
    use InterpolateMode::*;
    let x = ones([1, 2, 4, 4]);
    let cases: [(_, _, &[&str]); _] = [
        (ones([4, 4]).interpolate(sized(Nearest)), Shape, &["interpolate", "[4, 4]"]),
        (x.interpolate(InterpolateOptions::new()), Value, &["exactly one"]),
        (x.interpolate(sized(Nearest).scale_factor(2.)), Value, &["exactly one"]),
        (x.interpolate(sized(Linear)), Shape, &["Linear for 2"]),
        (x.interpolate(sized(Nearest).align_corners(true)), Value, &["align_corners"]),
        (x.interpolate(scaled(-1., Nearest)), Value, &["1 or more"]),
        (x.interpolate(scaled(f64::NAN, Nearest)), Value, &["1 or more"]),
        (x.interpolate(scaled(f64::INFINITY, Nearest)), Shape, &["overflows"]),
        (x.to(DType::I64).interpolate(sized(Bilinear)), Type, &["interpolate", "int64"]),
        (x.pixel_shuffle(2), Shape, &["pixel_shuffle", "square divides"]),
        (x.pixel_shuffle(0), Shape, &["factor of 0"]),
        (x.pixel_unshuffle(3), Shape, &["pixel_unshuffle", "divides the height"]),
        (x.im2col(5), Shape, &["im2col", "spans 5"]),
        (x.im2col_with(1, PatchOptions::new().padding(1 << 30)), Shape, &["im2col", "overflows"]),
        (ones([1, 4, 8]).col2im(4, 2), Shape, &["col2im", "channels * 4, 9"]),
        (ones([1, 4, 8]).col2im(usize::MAX, 1), Shape, &["col2im", "overflows"]),
        (x.grid_sample(&ones([1, 2, 2, 3])), Shape, &["grid_sample", "[1, 2, 2, 3]"]),
        (x.grid_sample(&ones([1, 2, 2, 2]).to(DType::F64)?), Type, &["grid_sample", "float64"]),
    ];
    cases.into_iter().for_each(|(result, kind, words)| assert_error(result, kind, words));
    Ok(())
}
