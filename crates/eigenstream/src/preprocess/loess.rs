//! Cleveland's loess in one dimension, with local parabolas.
//!
//! As in R and scanpy, parabolas are fitted only at some vertices, and cubics join their values and slopes.

/// A cell between two vertices has at most this share of the points of one neighbourhood.
const CELL: f64 = 0.2;

/// The smoothed value at each of some `points`, which rise in their first coordinate. Each parabola is fitted to the
/// nearest `span` of them.
pub(super) fn smooth(points: &[(f64, f64)], span: f64) -> Vec<f64> {
    let (Some(&(first, _)), Some(&(last, _))) = (points.first(), points.last()) else { return Vec::new() };
    let margin = 0.005 * (last - first).max(1e-9);
    let mut vertices = vec![first - margin];
    split(points, (points.len() as f64 * span * CELL) as usize, &mut vertices);
    vertices.push(last + margin);
    let neighbours = ((points.len() as f64 * span) as usize).max(4).min(points.len());
    let fits = Vec::from_iter(vertices.iter().map(|&vertex| parabola_at(vertex, points, neighbours)));

    let between_vertices = |&(x, _): &(f64, f64)| {
        let right = vertices.partition_point(|&vertex| vertex < x).max(1);
        let width = vertices[right] - vertices[right - 1];
        let t = (x - vertices[right - 1]) / width;
        let [(low, low_slope), (high, high_slope)] = [fits[right - 1], fits[right]];
        let values = low * (1.0 + 2.0 * t) * (1.0 - t).powi(2) + high * t * t * (3.0 - 2.0 * t);
        values + width * t * (1.0 - t) * (low_slope * (1.0 - t) - high_slope * t)
    };
    points.iter().map(between_vertices).collect()
}

/// Adds the rising vertices that halve the `points` until no cell has more than `most`. Equal ones stay together.
fn split(points: &[(f64, f64)], most: usize, vertices: &mut Vec<f64>) {
    let is_edge = |&place: &usize| points[place - 1].0 < points[place].0;
    let edges = (1..points.len()).filter(is_edge).filter(|_| points.len() > most);
    if let Some(middle) = edges.min_by_key(|place| place.abs_diff(points.len().div_ceil(2))) {
        split(&points[..middle], most, vertices);
        vertices.push(points[middle - 1].0.midpoint(points[middle].0));
        split(&points[middle..], most, vertices);
    }
}

/// The value and the slope at a `vertex` of the parabola through so many `neighbours`, with tricube weights. Where
/// too few of those differ, it is a line or a constant.
fn parabola_at(vertex: f64, points: &[(f64, f64)], neighbours: usize) -> (f64, f64) {
    let mut distances = Vec::from_iter(points.iter().map(|(x, _)| (x - vertex).abs()));
    let reach = *distances.select_nth_unstable_by(neighbours - 1, f64::total_cmp).1;
    let nearest = distances.iter().copied().fold(f64::MAX, f64::min);
    // Where all neighbours share one value, they would all lie at the edge and weigh nothing.
    let reach = if reach > nearest * (1.0 + 1e-6) { reach } else { 2.0 * reach };
    let near = points.iter().map(|&(x, y)| ((x - vertex) / reach, y)).filter(|(x, _)| x.abs() < 1.0);
    let near = Vec::from_iter(near.map(|(x, y)| (x, y, (1.0 - x.abs().powi(3)).powi(3))));
    let total: f64 = near.iter().map(|(.., weight)| weight).sum();
    let mean = |of: &dyn Fn(f64, f64) -> f64| {
        near.iter().map(|&(x, y, weight)| weight * of(x, y)).sum::<f64>() / total
    };

    // The parabola is a sum of three polynomials that are at right angles under those weights.
    let centre = mean(&|x, _| x);
    let variance = mean(&|x, _| (x - centre).powi(2));
    let level = mean(&|_, y| y);
    if variance < 1e-12 {
        return (level, 0.0);
    }
    let skew = mean(&|x, _| (x - centre).powi(3)) / variance;
    let bend = |x: f64| (x - centre) * (x - centre - skew) - variance;
    let slope = mean(&|x, y| (x - centre) * y) / variance;
    let bend_squares = mean(&|x, _| bend(x).powi(2));
    let curvature = if bend_squares > 1e-9 * variance * variance {
        mean(&|x, y| bend(x) * y) / bend_squares
    } else {
        0.0
    };
    (level - slope * centre + curvature * bend(0.0), (slope - curvature * (2.0 * centre + skew)) / reach)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parabola_is_kept() {
        let points =
            Vec::from_iter((0..200).map(|step| f64::from(step).sqrt()).map(|x| (x, 3.0 - x + 0.5 * x * x)));
        for (found, (_, wanted)) in smooth(&points, 0.3).into_iter().zip(&points) {
            assert!((found - wanted).abs() < 1e-9);
        }
    }

    #[test]
    fn points_of_one_place_get_their_mean() {
        assert_eq!(smooth(&[(1.0, 2.0), (1.0, 4.0)], 0.3), [3.0, 3.0]);
    }
}
