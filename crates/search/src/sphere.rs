//! Makes the largest product the nearest neighbour, which is what a graph is good at finding.
//!
//! ```text
//! item   x -> [x - centre, sqrt(radius^2 - |x - centre|^2)]        query   q -> [q, 0]
//! ```
//!
//! Every product loses `q . centre`, so the order stays, and all items lie on one sphere. Without
//! this, short vectors get no links, and recall stops well below 1 however broad the search is.
//! A few long vectors would crowd the others at the pole, so those are left outside.

use crate::exact::ItemVectors;

const PERCENT_INSIDE: usize = 97;

pub(crate) struct Sphere {
    centre: Vec<f32>,
    squared_radius: f32,
    /// Each item's, from the centre.
    squared_distances: Vec<f32>,
}

impl Sphere {
    /// `None` if there are no items, or if one is not finite.
    pub fn around(items: &ItemVectors) -> Option<Sphere> {
        let mut vector = vec![0.0; items.width()];
        let mut sums = vec![0.0f64; items.width()];
        for place in 0..items.len() as u32 {
            items.copy_vector(place, &mut vector);
            if !is_tame(&vector) {
                return None;
            }
            for (sum, &value) in sums.iter_mut().zip(&vector) {
                *sum += f64::from(value);
            }
        }
        let centre: Vec<f32> = sums.iter().map(|sum| (sum / items.len() as f64) as f32).collect();
        let squared_distance = |place| {
            items.copy_vector(place, &mut vector);
            vector.iter().zip(&centre).map(|(value, middle)| (value - middle).powi(2)).sum()
        };
        let squared_distances: Vec<f32> = (0..items.len() as u32).map(squared_distance).collect();
        let last_inside = items.len().checked_sub(1)? * PERCENT_INSIDE / 100;
        let mut ordered = squared_distances.clone();
        let (_, &mut squared_radius, _) =
            ordered.select_nth_unstable_by(last_inside, f32::total_cmp);
        Some(Sphere { centre, squared_radius, squared_distances })
    }

    pub fn holds(&self, place: u32) -> bool {
        self.squared_distances[place as usize] <= self.squared_radius
    }

    /// The point of an item that it holds, scaled to length 1.
    pub fn point(&self, items: &ItemVectors, place: u32) -> Vec<f32> {
        let mut point = vec![0.0; items.width()];
        items.copy_vector(place, &mut point);
        for (value, middle) in point.iter_mut().zip(&self.centre) {
            *value -= middle;
        }
        point.push((self.squared_radius - self.squared_distances[place as usize]).sqrt());
        normalised(point)
    }
}

/// `None` if the query is not finite.
pub(crate) fn point_of_query(query: &[f32]) -> Option<Vec<f32>> {
    is_tame(query).then(|| normalised([query, &[0.0]].concat()))
}

fn normalised(mut vector: Vec<f32>) -> Vec<f32> {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
    for value in &mut vector {
        *value /= length.max(1e-18);
    }
    vector
}

/// `usearch` is compiled to assume that every number is finite.
fn is_tame(vector: &[f32]) -> bool {
    vector.iter().all(|value| value.abs() < 1e15)
}
