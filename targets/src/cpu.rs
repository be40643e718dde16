//! A handle to one row of the table of levels.

use crate::{
    Architecture,
    feature::Feature,
    levels::{LEVELS, Level},
};
use aotc_ir::Machine;
use std::{fmt, str::FromStr};

/// A level of an architecture. Of two that share one, the greater is preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu(usize);

impl Cpu {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..LEVELS.len()).map(Self)
    }

    /// For a name in aotc's own code. A user's is parsed.
    pub fn named(name: &str) -> Self {
        name.parse().expect("the table has this level")
    }

    /// The highest level that this machine has.
    pub fn native() -> Result<Self, String> {
        let best = Self::all().filter(|cpu| cpu.runs_here()).max();
        best.ok_or_else(|| "aotc has no code generator for this machine; give --target".into())
    }

    /// Whether this machine has the level's instructions.
    pub fn runs_here(self) -> bool {
        Architecture::host() == Some(self.architecture()) && self.features().iter().all(|each| (each.is_on_host)())
    }

    pub fn name(self) -> &'static str {
        self.level().name
    }

    pub fn architecture(self) -> Architecture {
        self.level().architecture
    }

    pub fn machine(self) -> Machine {
        self.level().machine
    }

    /// All that it needs beyond its architecture's baseline, the oldest first.
    pub fn features(self) -> Vec<Feature> {
        let mut features = self.level().extends.map_or(Vec::new(), |base| Self::named(base).features());
        features.extend(self.level().features);
        features
    }

    pub fn has(self, feature: Feature) -> bool {
        self.features().iter().any(|each| each.name == feature.name)
    }

    fn level(self) -> &'static Level {
        &LEVELS[self.0]
    }
}

impl FromStr for Cpu {
    type Err = String;

    /// From `native`, or the name of a level or of a core.
    fn from_str(name: &str) -> Result<Self, String> {
        if name == "native" {
            return Self::native();
        }
        let is_meant = |cpu: &Self| cpu.name() == name || cpu.level().cores.split_whitespace().any(|core| core == name);
        Self::all().find(is_meant).ok_or_else(|| {
            let levels = Vec::from_iter(Self::all().map(Self::name)).join(", ");
            format!("the CPU {name:?} is not known; use native, {levels} or a core such as cortex-a76")
        })
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_in_the_table_means_its_own_row() {
        for cpu in Cpu::all() {
            for name in cpu.level().cores.split_whitespace().chain([cpu.name()]) {
                assert_eq!(name.parse(), Ok(cpu));
            }
        }
    }

    #[test]
    fn a_level_extends_an_earlier_one_of_its_architecture() {
        for cpu in Cpu::all() {
            let Some(base) = cpu.level().extends.map(Cpu::named) else { continue };
            assert!(base < cpu && base.architecture() == cpu.architecture(), "{cpu:?} extends {base:?}");
        }
    }
}
