//! The frontier of reward against KL, drawn in characters.

use pistar_methods::distance::{Estimate, RewardBounds};

pub const COLUMNS: usize = 61;
const ROWS: usize = 11;
const MARGIN: usize = 8;

/// `curve` has a KL and its best reward for each column. The models are given as their KL and reward.
pub fn frontier(
    curve: &[(f64, Estimate)],
    reference: [f64; 2],
    policy: [f64; 2],
    bounds: RewardBounds,
) -> String {
    let (end, _) = curve[curve.len() - 1];
    let cell = |share: f64, cells: usize| (share.clamp(0.0, 1.0) * (cells - 1) as f64).round() as usize;
    let row_of = |reward: f64| cell((bounds.max - reward) / bounds.range(), ROWS);
    let mut grid = [[' '; COLUMNS]; ROWS];
    for (column, (_, best)) in curve.iter().enumerate() {
        for row in &mut grid[row_of(best.high)..=row_of(best.low)] {
            row[column] = '·';
        }
        grid[row_of(best.value)][column] = '*';
    }
    for ([kl, reward], mark) in [(reference, 'R'), (policy, 'P')] {
        grid[row_of(reward)][cell(kl / end, COLUMNS)] = mark;
    }

    let mut lines = Vec::new();
    for (index, row) in grid.iter().enumerate() {
        let label = match index {
            0 => format!("{:.2}", bounds.max),
            _ if index == ROWS / 2 => "reward".into(),
            _ if index == ROWS - 1 => format!("{:.2}", bounds.min),
            _ => String::new(),
        };
        lines.push(format!("{label:>MARGIN$} │{}", String::from_iter(row).trim_end()));
    }
    let indent = " ".repeat(MARGIN);
    lines.push(format!("{indent} └{}", "─".repeat(COLUMNS)));
    lines.push(format!(
        "{indent}  0{:^width$}{end:>6.1}",
        "KL from the reference, nats",
        width = COLUMNS - 7
    ));
    lines.push(format!("{indent}  P policy   R reference   * the best possible   · its interval"));
    lines.join("\n")
}
