//! Exact nearest neighbours among a sample, and how many of them another space keeps.

use eigenstream_block::{Block, Values};
use eigenstream_moments::{InstructionSet, Projection, Projector};
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::preprocess::scale_to_unit;
use crate::runtime::Runtime;

pub(super) const NEIGHBOURS: usize = 10;
const QUERIES: usize = 48;

/// What makes two rows near.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// The angle between them.
    #[default]
    Cosine,
    /// The distance between them.
    Euclidean,
}

impl std::str::FromStr for Metric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "cosine" => Ok(Self::Cosine),
            "euclidean" => Ok(Self::Euclidean),
            _ => Err(Error::InvalidOption("expected cosine or euclidean".into())),
        }
    }
}

/// Points of which the nearer pair has the lower `offset - product`.
pub(super) struct Space {
    points: Vec<f64>,
    offsets: Vec<f64>,
    width: usize,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Space {
    /// At least two `points` of `width` values each.
    pub fn new(mut points: Vec<f64>, width: usize, metric: Metric) -> Self {
        if metric == Metric::Cosine {
            points.chunks_exact_mut(width).for_each(scale_to_unit);
            return Self { offsets: vec![0.0; points.len() / width], points, width };
        }
        // Distances don't change with the origin or the unit, and products lose nothing about a point.
        let origin = points[..width].to_vec();
        for (value, origin) in points.iter_mut().zip(origin.iter().cycle()) {
            *value = *value / 2.0 - origin / 2.0;
        }
        scale_to_unit(&mut points);
        Self {
            offsets: points.chunks_exact(width).map(|point| dot(point, point) / 2.0).collect(),
            points,
            width,
        }
    }

    pub fn bytes_for(points: usize, width: usize, threads: usize) -> u64 {
        8 * (points * (width + 2 * NEIGHBOURS)) as u64
            + Projection::bytes_for(width, points)
            + threads as u64 * Projector::bytes_for(QUERIES, width, points)
    }

    fn point(&self, index: usize) -> &[f64] {
        &self.points[index * self.width..][..self.width]
    }

    fn remoteness(&self, query: usize, other: usize) -> f64 {
        self.offsets[other] - dot(self.point(query), self.point(other))
    }

    /// Each point's nearest others, the nearest first.
    pub fn neighbours(&self, runtime: &Runtime) -> Result<Vec<Vec<usize>>> {
        let count = self.offsets.len();
        let width = self.width;
        let wanted = NEIGHBOURS.min(count - 1);
        let remoteness =
            Projection::new(InstructionSet::best(), &vec![0.0; width], &self.offsets, |column, other| {
                -self.point(other)[column]
            });
        let nearest = |query: usize, all: &[f64]| {
            let mut best: Vec<(f64, usize)> = vec![(f64::INFINITY, query); wanted];
            for (other, &value) in all.iter().enumerate() {
                if value < best[wanted - 1].0 && other != query {
                    best.pop();
                    best.insert(best.partition_point(|(known, _)| *known <= value), (value, other));
                }
            }
            best.into_iter().map(|(_, other)| other).collect()
        };
        let search = |projector: &mut Projector, (chunk, queries): (usize, &[f64])| {
            runtime.check()?;
            let found = projector
                .project(&remoteness, &Block::from_rows(Values::of(queries), width))
                .expect("the points are finite");
            let rows = bytemuck::cast_slice::<u8, f64>(found.values.bytes()).chunks_exact(count);
            Ok((chunk * QUERIES..).zip(rows).map(|(query, all)| nearest(query, all)).collect::<Vec<_>>())
        };
        Ok(self
            .points
            .par_chunks(QUERIES * width)
            .enumerate()
            .map_init(Projector::default, search)
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    /// The share of the `found` neighbours that are among the `true` ones here, or tie with the last.
    pub fn recall(&self, truth: &[Vec<usize>], found: &[Vec<usize>]) -> f64 {
        let hits = |(query, (truth, found)): (usize, (&Vec<usize>, &Vec<usize>))| {
            let last = self.remoteness(query, truth[truth.len() - 1]);
            let ties = |other: usize| {
                self.remoteness(query, other) <= last + 1e-14 * (last.abs() + self.offsets[other])
            };
            found.iter().filter(|&other| truth.contains(other) || ties(*other)).count()
        };
        truth.par_iter().zip(found).enumerate().map(hits).sum::<usize>() as f64
            / (truth.len() * truth[0].len()) as f64
    }
}
