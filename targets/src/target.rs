//! A platform and a level, and how flags choose them.

use crate::{Architecture, CallingConvention, Cpu, ObjectFormat, Platform, System};

/// All that generated code depends on besides the model.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Target {
    pub platform: Platform,
    /// A level of the platform's architecture.
    pub cpu: Cpu,
}

impl Target {
    /// What `--target` and a comma-separated `--cpu` mean together: a target for each level, the lowest first.
    pub fn select(platform: Option<&str>, cpus: Option<&str>) -> Result<Vec<Self>, String> {
        let platform: Option<Platform> = platform.map(str::parse).transpose()?;
        let mut cpus: Vec<Cpu> = match (cpus, platform) {
            (Some(names), _) => names.split(',').map(str::parse).collect::<Result<_, _>>()?,
            (None, Some(platform)) => vec![platform.default_cpu()],
            (None, None) => vec![Cpu::native()?],
        };
        cpus.sort();
        cpus.dedup();
        let lowest = cpus[0];
        let chosen = platform.unwrap_or(Self::from(lowest).platform);
        if let Some(stranger) = cpus.iter().find(|cpu| cpu.architecture() != chosen.architecture) {
            return Err(match platform {
                Some(_) => format!("the CPU {} is not one of the target {}", stranger.name(), chosen.triple),
                None => format!("one library cannot serve both {} and {}", lowest.name(), stranger.name()),
            });
        }
        if cpus.len() > 1 && chosen.system == System::Wasm {
            return Err("only a native library can hold several CPU levels".into());
        }
        Ok(cpus.into_iter().map(|cpu| Self { platform: chosen, cpu }).collect())
    }

    pub fn architecture(self) -> Architecture {
        self.platform.architecture
    }

    pub fn system(self) -> System {
        self.platform.system
    }

    pub fn calling_convention(self) -> CallingConvention {
        self.platform.calling_convention()
    }

    pub fn object_format(self) -> ObjectFormat {
        self.platform.object_format()
    }

    /// Whether this process could load its code. The CPU may still lack the level.
    pub fn is_host(self) -> bool {
        Platform::host().is_some_and(|host| match (host.system, self.system()) {
            (System::Windows(_), System::Windows(_)) => true,
            _ => host == self.platform,
        })
    }
}

impl From<Cpu> for Target {
    /// On this machine's system if it has the architecture, and otherwise on the usual one.
    fn from(cpu: Cpu) -> Self {
        let host = Platform::host().filter(|host| host.architecture == cpu.architecture());
        Self { platform: host.unwrap_or(Platform::usual(cpu.architecture())), cpu }
    }
}
