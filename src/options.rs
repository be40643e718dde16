//! What a compilation can be told.

use crate::Error;
use aotc_frontend::AxisSize;
use std::collections::BTreeMap;

/// The default compiles the whole model for this machine, with its dynamic sizes left dynamic.
///
/// With several entries, a name applies to each that has it, and `ENTRY:NAME` to that one alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// `x86_64` or `aarch64` for Linux, `wasm32`, or a triple such as `x86_64-pc-windows-msvc`.
    pub target: Option<String>,
    /// `native`, a level such as `x86-64-v3` or `armv8-a`, or a core such as `cortex-a76`.
    /// With several, joined by commas, the library picks the best that it can run.
    pub cpu: Option<String>,
    /// What the names of the exported functions and of the header start with.
    pub prefix: String,
    /// Fixed sizes for named dimensions.
    pub dims: BTreeMap<String, i64>,
    /// What dimensions that stay dynamic usually are. A hint for layouts and loops; tiles follow each call.
    pub typical: BTreeMap<String, i64>,
    /// Fixed shapes, by the input's name.
    pub input_shapes: BTreeMap<String, Vec<i64>>,
    /// Shapes with dynamic sizes, by the input's name. Each size is a number or a name, as in `["batch", "3"]`.
    pub dynamic_shapes: BTreeMap<String, Vec<String>>,
    /// Tensors that become inputs, in place of the nodes that compute them.
    pub from: Vec<String>,
    /// Tensors that become the outputs.
    pub to: Vec<String>,
    /// Parts of outputs that take their place, in NumPy's notation: `logits[:,-1:]`.
    pub slices: Vec<String>,
    /// An input of `[batch, length]` that marks padding with zeros at the end of each item. Each item is then computed
    /// at its own length, and outputs are zeros at padded positions.
    pub padding: Option<String>,
    /// Inputs that stay in the context, each with the output that is its next value. One `*` may stand for the
    /// same text in both names.
    pub state: Vec<(String, String)>,
    /// Whether convolutions may use Winograd's algorithm, which rounds a little more.
    pub winograd: bool,
    /// Whether each context derives the weights that would make the library larger than the model, such as
    /// Winograd's. `None` means yes for `wasm32` and with `weights`, and no elsewhere.
    pub compact: Option<bool>,
    /// Whether weights are stored in 16 bits, and multiplied in 16 bits where the CPU is faster at that.
    pub reduced_precision: bool,
    /// What the weights of products, convolutions and embeddings are quantized to. `None` keeps them as the model has them.
    pub weights: Option<Weights>,
    /// For aotc's developers: choices that the scheduler must make, as `--emit decisions` prints them.
    #[doc(hidden)]
    pub decisions: String,
    /// For aotc's own tests: draws a legal schedule at random, from this seed.
    #[doc(hidden)]
    pub random_schedule: Option<u64>,
    /// Whether the library times each of its kernels.
    pub(crate) profile: bool,
}

/// The integers that most weights become. Small and sensitive ones keep more bits.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Weights {
    Int8,
    Int5,
    Int4,
}

impl Weights {
    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Int8 => 8,
            Self::Int5 => 5,
            Self::Int4 => 4,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: None,
            cpu: None,
            prefix: "model".into(),
            dims: BTreeMap::new(),
            typical: BTreeMap::new(),
            input_shapes: BTreeMap::new(),
            dynamic_shapes: BTreeMap::new(),
            from: Vec::new(),
            to: Vec::new(),
            slices: Vec::new(),
            padding: None,
            state: Vec::new(),
            winograd: true,
            compact: None,
            reduced_precision: false,
            weights: None,
            decisions: String::new(),
            random_schedule: None,
            profile: false,
        }
    }
}

impl Options {
    pub(crate) fn for_import(&self) -> Result<aotc_frontend::Options, Error> {
        let Self { dims, input_shapes, dynamic_shapes, from, to, padding, typical, .. } = self.clone();
        let size = |text: String| text.parse().map_or(AxisSize::Named(text), AxisSize::Fixed);
        let fixed =
            input_shapes.into_iter().map(|(name, shape)| (name, shape.into_iter().map(AxisSize::Fixed).collect()));
        let dynamic = dynamic_shapes.into_iter().map(|(name, shape)| (name, shape.into_iter().map(size).collect()));
        let slice = |text: &String| text.parse().map_err(|cause| Error::Usage(format!("--slice {text:?}: {cause}")));
        let slices = self.slices.iter().map(slice).collect::<Result<_, _>>()?;
        Ok(aotc_frontend::Options {
            dims,
            input_shapes: fixed.chain(dynamic).collect(),
            from,
            to,
            slices,
            padding,
            typical,
        })
    }
}
