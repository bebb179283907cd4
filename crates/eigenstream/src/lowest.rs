//! Keeping the items with the lowest keys, which is how rows are sampled.

use serde::{Deserialize, Serialize};

/// The items with the lowest keys, whatever order they come in.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LowestKeys<T> {
    items: Vec<(u64, T)>,
    /// An item with a higher key is known not to be among them.
    pub bar: u64,
}

impl<T> Default for LowestKeys<T> {
    fn default() -> Self {
        Self { items: Vec::new(), bar: u64::MAX }
    }
}

impl<T> LowestKeys<T> {
    /// Holds up to twice `count` items. `item` is called only if it may be kept.
    pub fn offer(&mut self, count: usize, key: u64, item: impl FnOnce() -> T) {
        if key <= self.bar {
            self.items.push((key, item()));
            if self.items.len() >= count.saturating_mul(2) {
                self.cut(count);
            }
        }
    }

    fn cut(&mut self, count: usize) {
        self.items.sort_by_key(|(key, _)| *key);
        self.items.truncate(count);
        self.bar = self.items.get(count - 1).map_or(self.bar, |(key, _)| *key);
    }

    pub fn merge(&mut self, count: usize, other: Self) {
        for (key, item) in other.items {
            self.offer(count, key, || item);
        }
    }

    /// The items that it holds now, in no order.
    pub fn items_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut().map(|(_, item)| item)
    }

    /// The same with their keys.
    pub fn into_items(self) -> Vec<(u64, T)> {
        self.items
    }

    /// The `count` items with the lowest keys, in the order of their keys.
    pub fn into_sorted(mut self, count: usize) -> Vec<(u64, T)> {
        self.cut(count);
        self.items
    }
}
