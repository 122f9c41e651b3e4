//! The rows of several data sets as one, and a share of them held out.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use pistar_data::Row;
use pistar_methods::{Purpose, RandomKey};

use super::dataset::{Dataset, Usage};
use super::rows::Rows;
use super::scope::Scope;
use crate::config::{Amount, DataSource, DatasetSettings, Sampled, ToValue};
use crate::events::Observers;

/// Far past any useful repetition, and short of one that would exhaust the memory.
const LARGEST_WEIGHT: f64 = 1000.0;

pub struct Mixture {
    pub rows: Rows,
    pub files: Vec<PathBuf>,
    /// Tells whether the data has changed.
    pub fingerprint: String,
}

impl Mixture {
    /// There is at least one source.
    pub fn read(
        sources: &[DataSource],
        usage: Usage,
        reading: &DatasetSettings,
        sampled: &Sampled,
        scope: &Scope,
        observers: &Observers,
    ) -> Result<Self> {
        let given_weights = if usage == Usage::Training { &sampled.data_weights[..] } else { &[] };
        check_weights(sources, given_weights)?;
        let find = |source| Dataset::of_source(source, usage, reading, scope, observers);
        let datasets = sources.iter().map(find).collect::<Result<Vec<_>>>()?;
        let mut parts = datasets.iter().map(Dataset::read).collect::<Result<Vec<_>>>()?;

        let mut fingerprints = Vec::new();
        for ((dataset, rows), source) in datasets.iter().zip(&parts).zip(sources) {
            let mut fingerprint = dataset.fingerprint(rows)?;
            if !source.is_plain() {
                fingerprint += &DataSource { path: PathBuf::new(), ..source.clone() }.to_value().to_string();
            }
            fingerprints.push(fingerprint);
        }

        let sizes = Vec::from_iter(parts.iter().map(|part| part.rows.len()));
        let key = RandomKey::new(sampled.dataset_seed, Purpose::Mixing);
        for (index, count) in counts(sources, given_weights, &sizes).into_iter().enumerate() {
            if count == 0 {
                observers.warn(format_args!("{} gives no rows at its weight", parts[index].name));
            }
            resize(&mut parts[index], count, key.at_index(index));
        }
        let rows = Rows::joined(parts);
        ensure!(!rows.rows.is_empty(), "the weights leave no rows of {}\nhint: raise them", rows.name);
        let files = datasets.into_iter().flat_map(|dataset| dataset.files).collect();
        Ok(Self { rows, files, fingerprint: fingerprints.join(" + ") })
    }
}

fn check_weights(sources: &[DataSource], given: &[f64]) -> Result<()> {
    ensure!(
        given.is_empty() || given.len() == sources.len(),
        "there are {} [[data_weights]] for {} sources\nhint: give one weight for each [[data]]",
        given.len(),
        sources.len()
    );
    let own = Vec::from_iter(sources.iter().filter_map(|source| source.weight));
    let fractions = Vec::from_iter(sources.iter().filter_map(|source| source.fraction));
    ensure!(
        [given, &own, &fractions].iter().filter(|numbers| !numbers.is_empty()).count() <= 1,
        "the sources are weighted in two ways\nhint: use one of [[data_weights]], `weight` and `fraction`"
    );
    ensure!(
        fractions.is_empty() || fractions.len() == sources.len(),
        "only some sources have a `fraction`\nhint: give one to all of them, or to none"
    );
    match given.iter().chain(&own).chain(&fractions).find(|weight| !(0.0..=LARGEST_WEIGHT).contains(weight)) {
        Some(weight) => {
            bail!("a source's weight is {weight}\nhint: give a number from 0 to {LARGEST_WEIGHT}")
        }
        None => Ok(()),
    }
}

/// How many rows each source gives, of the `sizes` that they have.
fn counts(sources: &[DataSource], given_weights: &[f64], sizes: &[usize]) -> Vec<usize> {
    let fractions: Option<Vec<f64>> = sources.iter().map(|source| source.fraction).collect();
    if let Some(fractions) = fractions {
        let totals = sizes.iter().zip(&fractions).map(|(&size, fraction)| size as f64 / fraction);
        let total = totals.fold(f64::INFINITY, f64::min);
        return fractions.iter().map(|fraction| (fraction * total).round() as usize).collect();
    }
    let weight = |index: usize| given_weights.get(index).copied().or(sources[index].weight).unwrap_or(1.0);
    sizes.iter().enumerate().map(|(index, &size)| (size as f64 * weight(index)).round() as usize).collect()
}

/// Takes all the rows as often as they fit into `count`, and a random choice for the rest. They keep their order.
fn resize(part: &mut Rows, count: usize, key: RandomKey) {
    let size = part.rows.len();
    if count == size {
        return;
    }
    let mut extra = key.permutation(size);
    extra.truncate(count % size);
    extra.sort_unstable();
    let indices = (0..count / size).flat_map(|_| 0..size).chain(extra);
    part.rows = indices.map(|index| part.rows[index].clone()).collect();
    part.name = format!("{} ({count} of its {size} rows)", part.name);
}

impl Rows {
    /// Removes about so many rows at random, and returns them.
    ///
    /// Rows with the same prompt go together, since a model that has trained on one would know the others. A prompt
    /// with more rows than are wanted is one that the data has in common, and is split like any rows.
    pub fn hold_out(&mut self, size: Amount, seed: u64) -> Result<Self> {
        let total = self.rows.len();
        let wanted = size.of(total as u64) as usize;
        let mut is_held_out = vec![false; total];
        let mut count = 0;
        let groups = groups_of_at_most(wanted, &self.rows);
        for index in RandomKey::new(seed, Purpose::HoldingOut).permutation(groups.len()) {
            if count < wanted {
                count += groups[index].len();
                groups[index].iter().for_each(|&row| is_held_out[row] = true);
            }
        }
        ensure!(
            count < total,
            "[[test_split_size]] holds out all {total} rows of {}\nhint: give a smaller number, or a share such as 0.1",
            self.name
        );
        let mut marks = is_held_out.into_iter();
        let rows = self.rows.extract_if(.., |_| marks.next() == Some(true)).collect();
        Ok(self.with_rows(format!("{count} of the {total} rows of {}", self.name), rows))
    }
}

/// The indices of the rows that share a prompt or, if they have none, a text.
fn groups_of_at_most(largest: usize, rows: &[Row]) -> Vec<Vec<usize>> {
    let mut places: HashMap<String, usize> = HashMap::new();
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let shared = match row.prompt() {
            Ok(prompt) => format!("{prompt:?}"),
            Err(_) => format!("{:?}", row.exchanges()),
        };
        let place = *places.entry(shared).or_insert(groups.len());
        groups.resize(groups.len().max(place + 1), Vec::new());
        groups[place].push(index);
    }
    let (mut small, large): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| group.len() <= largest);
    small.extend(large.into_iter().flatten().map(|row| vec![row]));
    small
}
