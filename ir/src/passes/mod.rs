//! Passes from graph to graph. Each file is one pass and starts with what it does.

mod axes;
mod byte_products;
mod fuse;
mod hoist_checks;
mod layout;
mod rewriter;
mod winograd;

pub use byte_products::byte_products;
pub use fuse::fuse;
pub use hoist_checks::hoist_checks;
pub use layout::choose_layouts;
pub use winograd::winograd;
