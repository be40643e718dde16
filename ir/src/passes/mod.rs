//! Passes from graph to graph. Each file is one pass and starts with what it does.

mod byte_products;
mod constants;
mod find_contractions;
mod fuse;
mod hoist_checks;
mod hoist_scales;
mod in_place;
mod multiply_first;
mod quantize_weights;
mod requantize;
pub(crate) mod rewriter;
mod separate_windows;
mod share_weights;
mod shrink;
mod store_converted;

pub use byte_products::byte_products;
pub use find_contractions::find_contractions;
pub use fuse::fuse;
pub use hoist_checks::hoist_checks;
pub use hoist_scales::hoist_scales;
pub use in_place::update_in_place;
pub use multiply_first::multiply_first;
pub use quantize_weights::{QuantizedWeight, quantize_weights};
pub use requantize::requantize;
pub use separate_windows::separate_windows;
pub use share_weights::share_weights;
pub use shrink::shrink;
pub use store_converted::store_converted;
