mod sequence;
pub use sequence::{Pair, Preference, Prompt, Sequence, Token};
