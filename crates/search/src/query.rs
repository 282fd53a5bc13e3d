//! What a search is asked, and what it answers.

#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    pub vector: &'a [f32],
    /// Places that are left out, in rising order.
    pub excluded: &'a [u32],
    /// One for each item. Those that are false are left out.
    pub allowed: Option<&'a [bool]>,
    /// The item whose rank is wanted.
    pub target: Option<u32>,
}

impl<'a> Query<'a> {
    /// It leaves nothing out.
    pub fn plain(vector: &'a [f32]) -> Query<'a> {
        Query { vector, excluded: &[], allowed: None, target: None }
    }

    pub fn admits(&self, place: u32) -> bool {
        let is_allowed = self.allowed.is_none_or(|allowed| allowed[place as usize]);
        is_allowed && self.excluded.binary_search(&place).is_err()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// Places, best first.
    pub items: Vec<u32>,
    /// A product that is not a number counts as minus infinity.
    pub scores: Vec<f32>,
    /// How many items come before the target, not counting those left out. `None` without a
    /// target, or if it is left out itself.
    pub rank: Option<u32>,
}
