//! The operands of the gated delta rule (Yang et al., 2024).
//!
//! A head's state S is a matrix of keys × values. Each token decays it by α, and then corrects what it holds for the
//! token's key:
//!
//! ```text
//! error = v − α·Sᵀk        S ← α·S + β·k ⊗ error        output = Sᵀq
//! ```
//!
//! The backward pass keeps no states. It has the errors, so it can build S again as it goes. It first goes back
//! with D, the gradient of S, which gives c = Dᵀk as that of the correction β·error.

use crate::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeltaHeads {
    /// Of queries and of keys. Neighbouring value heads share one.
    pub key: usize,
    pub value: usize,
    pub key_size: usize,
    pub value_size: usize,
}

impl DeltaHeads {
    /// A GPU holds a column of the state in one thread's registers.
    pub const LARGEST_SIZE: usize = 256;

    pub fn key_width(self) -> usize {
        self.key * self.key_size
    }

    pub fn value_width(self) -> usize {
        self.value * self.value_size
    }

    /// The numbers in all heads' states.
    pub fn state_width(self) -> usize {
        self.value_width() * self.key_size
    }
}

pub struct DeltaInput<'a, Buffer> {
    pub heads: DeltaHeads,
    /// Rows of `[queries | keys]`.
    pub queries_and_keys: &'a Buffer,
    pub values: &'a Buffer,
    /// Rows of `[β | α]`, with one of each for a value head.
    pub gates: &'a Buffer,
}

impl<Buffer> DeltaInput<'_, Buffer> {
    pub(crate) fn assert_shapes(&self, rows: usize, shape: impl Fn(&Buffer) -> Shape) {
        let heads = self.heads;
        let widths = [2 * heads.key_width(), heads.value_width(), 2 * heads.value];
        assert_eq!(
            [self.queries_and_keys, self.values, self.gates].map(shape),
            widths.map(|width| Shape::new(rows, width))
        );
    }
}

pub struct DeltaOutput<Buffer> {
    pub output: Buffer,
    /// What the backward pass needs.
    pub errors: Buffer,
}

pub struct DeltaGradients<Buffer> {
    pub queries_and_keys: Buffer,
    pub values: Buffer,
    /// Rows of `[β's gradient | q·dq − v·dv]`. The gradient of a token's log α is the sum of the second over the
    /// token and all that follow from it.
    pub gates: Buffer,
}
