//! The order in which training visits the rows.

use crate::RandomKey;

/// The rows of a data set as one endless stream, epoch after epoch. One number says how far a run is.
pub(crate) struct RowStream {
    rows: usize,
    shuffle: Option<RandomKey>,
    /// The epoch that `order` was shuffled for.
    epoch: Option<u64>,
    order: Vec<usize>,
}

impl RowStream {
    pub fn new(rows: usize, shuffle: Option<RandomKey>) -> Self {
        Self { rows, shuffle, epoch: None, order: Vec::new() }
    }

    pub fn take(&mut self, start: u64, count: usize) -> Vec<usize> {
        (start..start + count as u64).map(|position| self.row(position)).collect()
    }

    fn row(&mut self, position: u64) -> usize {
        let epoch = position / self.rows as u64;
        let offset = (position % self.rows as u64) as usize;
        let Some(key) = self.shuffle else { return offset };
        if self.epoch != Some(epoch) {
            self.epoch = Some(epoch);
            self.order = key.at_step(epoch).permutation(self.rows);
        }
        self.order[offset]
    }
}
