//! The operators of their own that `torchvision` and `transformers` leave in exports. All of them read values.

use super::*;

table! {
    "transformers::grouped_mm_fallback.default" (input, weight, offs) =>
        reading::grouped_product(&input, &weight, &offs);
    "torchvision::nms.default" (dets, scores, iou_threshold: f64) => suppress(&dets, &scores, iou_threshold);
    "torchvision::roi_align.default" (input, rois, spatial_scale: f64, pooled_height: usize,
        pooled_width: usize, sampling_ratio: i64, aligned: bool) => {
        let sampler = Sampler { scale: spatial_scale, ratio: sampling_ratio, aligned };
        sampler.align(&input, &rois, [pooled_height, pooled_width])
    };
}

/// The most samples along one side of a region. A corrupt box could ask for endless work.
const MAX_SAMPLES: f64 = 1e6;

fn rows<const N: usize>(name: &str, table: &Tensor) -> Result<Vec<[f64; N]>> {
    if !matches!(table.shape()[..], [_, width] if width == N) {
        return refuse(format!("argument `{name}`: got {}; it must be rows of {N}", table.shape()));
    }
    Ok(table.detach().to(DType::F64)?.to_vec::<f64>()?.as_chunks().0.to_vec())
}

/// The boxes, best first, that no better one which is kept overlaps by more than `threshold`.
fn suppress(boxes: &Tensor, scores: &Tensor, threshold: f64) -> Result<Tensor> {
    let corners = rows::<4>("dets", boxes)?;
    if scores.shape()[..] != [corners.len()] {
        return refuse(format!(
            "got scores of {} for {}; it takes one per box",
            scores.shape(),
            boxes.shape()
        ));
    }
    let area = |[left, top, right, bottom]: [f64; 4]| (right - left) * (bottom - top);
    let overlap = |a: [f64; 4], b: [f64; 4]| {
        let common = |low: usize| (a[low + 2].min(b[low + 2]) - a[low].max(b[low])).max(0.0);
        common(0) * common(1) / (area(a) + area(b) - common(0) * common(1))
    };
    let mut kept: Vec<i64> = Vec::new();
    for at in scores.detach().argsort(0, true)?.to_vec::<i64>()? {
        if !kept.iter().any(|&better| overlap(corners[better as usize], corners[at as usize]) > threshold) {
            kept.push(at);
        }
    }
    Tensor::from_vec([kept.len()], kept)
}

struct Sampler {
    scale: f64,
    /// The samples per bin along each side. If it is not positive, they are about a pixel apart.
    ratio: i64,
    aligned: bool,
}

impl Sampler {
    /// The mean of bilinear samples is separable, so each region is a crop between two small matrices.
    fn align(&self, images: &Tensor, regions: &Tensor, bins: [usize; 2]) -> Result<Tensor> {
        let [_, channels, height @ (1..), width @ (1..)] = images.shape()[..] else {
            return refuse(format!("argument `input`: got {}; it must be a batch of images", images.shape()));
        };
        let mut pooled = vec![Tensor::zeros_with([0, channels, bins[0], bins[1]], images)?];
        for [image, left, top, right, bottom] in rows("rois", regions)? {
            let (first_row, down) = self.weights([top, bottom], bins[0], height)?;
            let (first_column, across) = self.weights([left, right], bins[1], width)?;
            let strip = images.narrow(0, image as isize, 1).narrow(2, first_row, down.size(1)?);
            let crop = strip.narrow(3, first_column, across.size(1)?);
            pooled.push(down.to(images).matmul(&crop.matmul(&across.to(images).t()?)?)?);
        }
        Tensor::cat(&pooled, 0)
    }

    /// The first of the `size` pixels that a side touches, and the weight in each bin of those from there on.
    fn weights(&self, ends: [f64; 2], bins: usize, size: usize) -> Result<(isize, Tensor)> {
        let [start, end] = ends.map(|place| place * self.scale - if self.aligned { 0.5 } else { 0.0 });
        let length = if self.aligned { end - start } else { (end - start).max(1.0) };
        let count = if self.ratio > 0 { self.ratio as f64 } else { (length / bins as f64).ceil().max(0.0) };
        let (samples, last) = (count * bins as f64, (size - 1) as f64);
        if samples > MAX_SAMPLES {
            return refuse(format!(
                "a side from {start} to {end} needs {samples} samples; the limit is {MAX_SAMPLES}"
            ));
        }
        let [low, high] = [start.min(start + length).floor(), start.max(start + length).ceil()]
            .map(|place| place.clamp(0.0, last) as i64);
        let places = Tensor::arange_with(0, samples as usize, 1, DType::F64).add(0.5).mul(length / samples);
        let places = places.add(start).reshape([bins, count as usize, 1])?;
        let distances = places.clamp(0.0, last).sub(Tensor::arange(low, high + 1, 1)).abs();
        let is_outside = places.lt(-1).logical_or(places.gt(size))?;
        let weights = distances.neg().add(1).relu().masked_fill(&is_outside, 0);
        Ok((low as isize, weights.sum_dim(1, false).div(count.max(1.0))?))
    }
}
