//! The one error type.

use std::fmt;

/// Why a model was not compiled. Its `Display` form is a complete message for the user.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// An option is wrong, whatever the model.
    Usage(String),
    /// The model cannot be compiled.
    Refused(String),
    /// A file cannot be written.
    Output(String),
    /// A fault in aotc itself.
    Internal(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Usage(message) | Self::Refused(message) | Self::Output(message) => f.write_str(message),
            Self::Internal(message) => write!(f, "internal error, please report it with the model: {message}"),
        }
    }
}

impl std::error::Error for Error {}
