//! The instruction sets.

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Architecture {
    X86_64,
    Aarch64,
    Wasm32,
}

impl Architecture {
    /// As in a triple.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::Wasm32 => "wasm32",
        }
    }

    /// That of this machine, if aotc writes code for it.
    pub fn host() -> Option<Self> {
        [Self::X86_64, Self::Aarch64].into_iter().find(|each| each.name() == std::env::consts::ARCH)
    }
}
