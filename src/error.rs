//! The one error type.

use crate::entries::Source;
use std::{fmt, path::Path};

/// Why a model was not compiled or run. Its `Display` form is a complete message for the user.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// An option is wrong, whatever the model.
    Usage(String),
    /// The model cannot be compiled.
    Refused(String),
    /// A file cannot be written.
    Output(String),
    /// A tensor cannot be read, or the model does not run on it.
    Data(String),
    /// A fault in aotc itself.
    Internal(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Usage(message) | Self::Refused(message) | Self::Output(message) | Self::Data(message) => {
                f.write_str(message)
            }
            Self::Internal(message) => write!(f, "internal error, please report it with the model: {message}"),
        }
    }
}

impl std::error::Error for Error {}

impl Error {
    pub(crate) fn internal(cause: impl fmt::Display) -> Self {
        Self::Internal(cause.to_string())
    }

    pub(crate) fn refused(sources: &[Source], cause: impl fmt::Display) -> Self {
        Self::Refused(format!("{} cannot be compiled: {cause}", Source::listed(sources)))
    }

    pub(crate) fn cannot_write(path: &Path, cause: impl fmt::Display) -> Self {
        Self::Output(format!("cannot write {}: {cause}", path.display()))
    }

    pub(crate) fn cannot_read(path: &Path, cause: impl fmt::Display) -> Self {
        Self::Data(format!("cannot read {}: {cause}", path.display()))
    }
}

#[cfg(feature = "cli")]
impl From<aotc_loader::Error> for Error {
    fn from(error: aotc_loader::Error) -> Self {
        Self::Data(error.to_string())
    }
}
