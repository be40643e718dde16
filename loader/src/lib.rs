//! Calls models that aotc compiled. It does not depend on the compiler, so it is what a shipped program uses.
//!
//! ```no_run
//! use aotc_loader::{Library, Tensor};
//!
//! let library = Library::open("libmodel.so")?;
//! let mut context = library.context(1)?;
//! let pixels = vec![0.5_f32; 3 * 224 * 224];
//! let outputs = context.run(&[Tensor::new(&[1, 3, 224, 224], &pixels)?])?;
//! let scores = outputs[0].values::<f32>()?;
//! # Ok::<(), aotc_loader::Error>(())
//! ```

mod context;
mod dtype;
#[doc(hidden)]
pub mod ffi;
mod library;
mod metadata;
mod shared_object;
mod tensor;

pub use context::{Canceller, Context};
pub use dtype::{DType, Element};
pub use library::{Entry, Extent, Library, Port};
pub use metadata::{Key, Metadata};
pub use tensor::Tensor;

use std::fmt;

/// Its `Display` form is a complete message for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The file is not a library of aotc's for this machine, or lacks a function that was called for.
    Load(String),
    /// A tensor's type, shape and data do not agree.
    Tensor(String),
    /// The library failed, with a status of its C interface and its own message.
    Run { status: i32, message: String },
}

impl Error {
    /// Whether a [`Canceller`] ended the run.
    pub fn is_cancelled(&self) -> bool {
        matches!(self, Self::Run { status: ffi::CANCELLED, .. })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Load(message) | Self::Tensor(message) | Self::Run { message, .. }) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Error {}

/// The [`Library`] with this prefix that is linked into the program, as `aotc::build` arranges. If it has named
/// entries, they all follow.
///
/// ```ignore
/// let library = aotc_loader::linked!("model")?;
/// let translator = aotc_loader::linked!("t5", "encoder", "decoder")?;
/// ```
#[macro_export]
macro_rules! linked {
    ($prefix:literal) => {
        $crate::linked!(@with $prefix, "" => "_run")
    };
    ($prefix:literal, $($entry:literal),+ $(,)?) => {
        $crate::linked!(@with $prefix, $($entry => concat!("_run_", $entry)),+)
    };
    (@with $prefix:literal, $($entry:literal => $run:expr),+) => {{
        use ::std::ffi::{c_char, c_void};
        use $crate::ffi::{Functions, RawTensor, Run};
        unsafe extern "C" {
            #[link_name = concat!($prefix, "_create")]
            fn create(threads: i32) -> *mut c_void;
            #[link_name = concat!($prefix, "_error")]
            fn error(context: *const c_void) -> *const c_char;
            #[link_name = concat!($prefix, "_destroy")]
            fn destroy(context: *mut c_void);
            #[link_name = concat!($prefix, "_info")]
            fn info() -> *const c_char;
            #[link_name = concat!($prefix, "_cancel")]
            fn cancel(context: *mut c_void);
            #[link_name = concat!($prefix, "_seed")]
            fn seed(context: *mut c_void, seed: u64);
            #[link_name = concat!($prefix, "_reset")]
            fn reset(context: *mut c_void);
            #[link_name = concat!($prefix, "_get_state")]
            fn get_state(context: *mut c_void, tensors: *mut RawTensor, _: usize) -> i32;
            #[link_name = concat!($prefix, "_set_state")]
            fn set_state(context: *mut c_void, tensors: *const RawTensor, _: usize) -> i32;
            #[link_name = concat!($prefix, "_truncate_state")]
            fn truncate_state(context: *mut c_void, rows: i64) -> i32;
            #[link_name = concat!($prefix, "_select_state")]
            fn select_state(context: *mut c_void, items: *const i64, _: usize) -> i32;
        }
        let functions = Functions {
            create,
            error,
            destroy,
            info,
            cancel: Some(cancel),
            seed: Some(seed),
            reset: Some(reset),
            get_state: Some(get_state),
            set_state: Some(set_state),
            truncate_state: Some(truncate_state),
            select_state: Some(select_state),
            profile: None,
        };
        let runs = [$(($entry, {
            unsafe extern "C" {
                #[link_name = concat!($prefix, $run)]
                fn run(_: *mut c_void, _: *const RawTensor, _: usize, _: *mut RawTensor, _: usize) -> i32;
            }
            run as Run
        })),+];
        let run_of = |entry: &str| runs.iter().find(|(name, _)| *name == entry).map(|&(_, run)| run);
        // SAFETY: these are the functions of the model's header, and linked code is never unloaded.
        unsafe { $crate::Library::from_functions(functions, &run_of) }
    }};
}
