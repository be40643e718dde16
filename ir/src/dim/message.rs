//! Text for a run-time failure, in which sizes are kept as expressions so that the run can give their values.

use super::Dim;
use std::{cell::RefCell, fmt, rc::Rc};

/// Stands on both sides of a size's position in [`MENTIONED`]. Names are escaped, so no other text has it.
const MARK: char = '\u{1}';

thread_local! {
    /// While a message is written, the sizes that it has mentioned.
    static MENTIONED: RefCell<Option<Vec<Dim>>> = const { RefCell::new(None) };
}

/// It is displayed with each size as a formula.
#[derive(Clone, Debug)]
pub struct Message(Rc<[Phrase]>);

#[derive(Clone, Debug)]
pub enum Phrase {
    Text(String),
    Size(Dim),
}

/// Like `format!`, for a [`Message`].
#[macro_export]
macro_rules! message {
    ($($argument:tt)*) => {
        $crate::dim::Message::of(|| format!($($argument)*))
    };
}

impl Message {
    /// The text that `write` gives. Each size that it displays, even as part of a shape or of another message, is kept.
    pub fn of(write: impl FnOnce() -> String) -> Self {
        let outer = MENTIONED.replace(Some(Vec::new()));
        let text = write();
        let sizes = MENTIONED.replace(outer).unwrap_or_default();
        let phrase = |(position, piece): (usize, &str)| {
            let size = piece.parse().ok().filter(|_| position % 2 == 1).and_then(|at: usize| sizes.get(at));
            size.map_or_else(|| Phrase::Text(piece.into()), |&size| Phrase::Size(size))
        };
        Self(text.split(MARK).enumerate().map(phrase).collect())
    }

    pub fn phrases(&self) -> &[Phrase] {
        &self.0
    }
}

/// What stands for `size` in the text, if a message is being written.
pub(super) fn placeholder(size: Dim) -> Option<String> {
    MENTIONED.with_borrow_mut(|mentioned| {
        let sizes = mentioned.as_mut().filter(|_| size.constant().is_none())?;
        sizes.push(size);
        Some(format!("{MARK}{}{MARK}", sizes.len() - 1))
    })
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|phrase| match phrase {
            Phrase::Text(text) => f.write_str(text),
            Phrase::Size(size) => size.fmt(f),
        })
    }
}
